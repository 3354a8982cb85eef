"""Image classification: the task, its job, its objective and its predictor."""
