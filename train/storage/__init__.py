"""The run directory and the model card. Nothing here imports JAX."""
