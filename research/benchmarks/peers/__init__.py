"""Jobs that run in a peer library's own environment, and import nothing from Exemplax.

`run.py` calls one with JSON arguments, so paths arrive as strings. With `tuned`, a PyTorch job uses
bfloat16 where the hardware has it, channels-last tensors and a fused optimizer.
"""
