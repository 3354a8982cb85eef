"""One file a task: its batches, its loss and how it is validated."""
