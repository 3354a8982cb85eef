"""The training engine that every task shares: step, loop, optimizer, devices and checkpoints."""
