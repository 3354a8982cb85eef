"""Training on a task class that the user supplies."""
