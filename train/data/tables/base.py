"""A base class by which a `Table` can be recognized without importing Arrow, which takes 0.1 s."""


class BaseTable:
    """The base class of `Table`, and of nothing else."""
