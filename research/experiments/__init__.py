"""Classic experiments, one per module. Each has a `run_experiment` that tests published claims."""

from .catalog import EXPERIMENTS, reproduce

__all__ = ["EXPERIMENTS", "reproduce"]
