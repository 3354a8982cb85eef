"""Model architectures. Each is a Flax NNX module that can be used without the rest of Exemplax.

    model = build("resnet18", num_classes=10, rngs=nnx.Rngs(0))

Every class in `registry.FAMILIES` is an attribute of this package, as in
`from exemplax.models import ResNet`. It is imported on first use, so that listing the registry does
not load JAX. For a static type, import the class from its own module.
"""

from .registry import (
    ARCHITECTURES,
    FAMILIES,
    TEXT_MODELS,
    VECTOR_MODELS,
    build,
    import_family_class,
)

__all__ = [
    "ARCHITECTURES",
    "FAMILIES",
    "TEXT_MODELS",
    "VECTOR_MODELS",
    "build",
    "import_family_class",
]


def __getattr__(name: str) -> type:
    if name in FAMILIES:
        return import_family_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *FAMILIES]
