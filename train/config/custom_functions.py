"""A custom loss, optimizer or augmentation, and the fingerprints that detect changes to them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from ..common.errors import ExemplaxError
from ..common.files import compute_hex_digest

_OPTIMIZER_KEYS = (
    "optimizer",
    "momentum",
    "clip_norm",
    "weight_decay",
    "l1",
    "l2",
    "decay_roles",
    "nesterov",
    "independent_weight_decay",
    "parameter_groups",
)
_SCHEDULE_KEYS = ("learning_rate", "schedule", "warmup")
# These are fingerprinted by name, so that upgrading a library does not change a run's identity.
_LIBRARY_PACKAGES = ("optax", "jax", "numpy")


@dataclass(frozen=True)
class CustomFunctions:
    """The functions that were passed to `fit` or `finetune`.

    Attributes:
        loss: Maps logits and target probabilities to one loss for each row.
        optimizer: An Optax optimizer, or a function that creates one from the schedule.
        augment: Maps a uint8 image and a NumPy generator to an image of the same shape.
    """

    loss: Callable[..., Any] | None = None
    optimizer: object = None
    augment: Callable[..., Any] | None = None

    @classmethod
    def pop_from(cls, keywords: MutableMapping[str, Any]) -> CustomFunctions:
        """Remove the functions from `keywords`. A string or a table is a setting, and remains."""
        values = {field.name: keywords.get(field.name) for field in fields(cls)}
        names = [name for name, value in values.items() if callable(value) or _is_optimizer(value)]
        return cls(**{name: keywords.pop(name) for name in names})

    @property
    def names(self) -> list[str]:
        """The names of the fields that are set."""
        return list(self.get_functions())

    @property
    def replaces_schedule(self) -> bool:
        """Whether `optimizer` is an Optax instance, which has its own learning rate."""
        return _is_optimizer(self.optimizer)

    @property
    def unused_settings(self) -> tuple[str, ...]:
        """The settings that `optimizer` replaces."""
        if self.optimizer is None:
            return ()
        if self.replaces_schedule:
            return _OPTIMIZER_KEYS + _SCHEDULE_KEYS
        return _OPTIMIZER_KEYS

    def get_functions(self) -> dict[str, object]:
        """Return the fields that are set, by name."""
        return {name: function for name, function in vars(self).items() if function is not None}

    def compute_fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of each function, under its key in `run.json`."""
        return {
            f"own {name}": compute_code_fingerprint(function)
            for name, function in self.get_functions().items()
        }

    def require_unset(self, model: object, *names: str) -> None:
        """Raise `ExemplaxError` if one of `names`, which `model` cannot use, is set."""
        for name in self.names:
            if name in names:
                raise ExemplaxError(f"A custom {name} does not apply to {model}. Remove it.")


def _is_optimizer(value: object) -> bool:
    """Recognize an `optax.GradientTransformation`, which this package must not import."""
    return hasattr(value, "init")


def format_callable(function: object) -> str:
    """Return the name of `function`, such as `optax.lamb`, with a partial's scalar keywords."""
    if isinstance(function, partial):
        keywords = (
            f"{key}={value!r}" if isinstance(value, int | float) else f"{key}=..."
            for key, value in function.keywords.items()
        )
        return f"{format_callable(function.func)}({', '.join(keywords)})"
    # Wrappers such as `jax.jit` are instances that copy the name of their function.
    name = getattr(function, "__qualname__", None)
    if name is None:
        return format_callable(type(function))
    module = str(function.__module__).partition("._src")[0]
    return f"{module}.{name}"


def compute_code_fingerprint(code: object) -> str:
    """Return a digest of the source of `code` and the constants in its closure, such as a rate."""
    return f"code {compute_hex_digest(' '.join(_iter_fingerprint_parts(code)).encode())}"


def _iter_fingerprint_parts(value: object, ancestor_ids: tuple[int, ...] = ()) -> Iterator[str]:
    """`ancestor_ids` identifies the objects that contain `value`, to stop at reference cycles."""
    children: Iterable[object] = ()
    if isinstance(value, int | float | str | None):
        yield repr(value)
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, tuple | list):
        children = value
    elif not isinstance(value, type) and (to_bytes := getattr(value, "tobytes", None)):
        yield compute_hex_digest(to_bytes())  # an array of any library
    elif inspect.ismethod(value):
        children = value.__func__, getattr(value.__self__, "__dict__", None)
    elif isinstance(value, partial):
        children = (value.func, value.args, *value.keywords.items())
    elif callable(value):
        function: Callable[..., object] = inspect.unwrap(value)
        if (source := _get_source(function)) is not None:
            yield source
        children = _get_captured_values(function)
        value = function  # cycles are detected on the unwrapped function
    if id(value) not in ancestor_ids:
        for child in children:
            yield from _iter_fingerprint_parts(child, (*ancestor_ids, id(value)))


def _is_definition(function: object) -> bool:
    """Return whether `function` is a function or a class, as opposed to a callable instance."""
    return inspect.isroutine(function) or inspect.isclass(function)


def _get_source(function: Callable[..., object]) -> str | None:
    definition = function if _is_definition(function) else type(function)
    package = str(getattr(definition, "__module__", "")).partition(".")[0]
    if package in _LIBRARY_PACKAGES:
        return definition.__qualname__
    try:
        return inspect.getsource(definition)
    except OSError, TypeError:  # built in, or defined at an interactive prompt
        return None


def _get_captured_values(function: Callable[..., object]) -> Iterable[object]:
    """Return the defaults and closure of a function, or the attributes of a callable instance."""
    if inspect.isfunction(function):
        with suppress(ValueError):  # a closure variable that is not assigned yet
            closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
            return (function.__defaults__, function.__kwdefaults__, *closure_values)
    if _is_definition(function):
        return ()
    return getattr(function, "__dict__", {}).items()
