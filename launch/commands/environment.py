"""The commands that describe the installation: `models`, `recipes`, `devices` and `cache`."""

from ...models import ARCHITECTURES, TEXT_MODELS, VECTOR_MODELS
from ...models.registry import get_model_spec
from ...train.common.cache import CACHE_PARTS, clear_cache, get_cache_directory, list_cache_files
from ...train.config.parsing import read_recipe
from ...train.config.recipes import RECIPES
from ...train.config.settings import Device
from ...train.engine.platforms import restrict_devices
from ...train.pretrained.hub import DEFAULT_SOURCE, KNOWN_CHECKPOINTS, TEXT_CHECKPOINTS
from ...train.storage.run_directory import get_library_versions
from ..output.display import print_table


def models() -> None:
    """List architectures and known checkpoints."""
    print_table(
        ["train --model", "parameters", "images"],
        ([name, *_format_sizes(name)] for name in ARCHITECTURES),
    )
    print()
    print_table(
        ["train --model", "vectors for"],
        ([name, entry.summary] for name, entry in VECTOR_MODELS.items()),
    )
    print()
    print_table(
        ["train --model", "for text", "tasks"],
        (
            [name, entry.summary, ", ".join(get_model_spec(name).tasks)]
            for name, entry in TEXT_MODELS.items()
        ),
    )
    print()
    print_table(
        ["finetune --from", "for text"],
        ([name, entry.summary] for name, entry in TEXT_CHECKPOINTS.items()),
    )
    print()
    print_table(
        ["finetune --from", "parameters", "images"],
        (
            [f"{name} (default)" if name == DEFAULT_SOURCE else name, *_format_sizes(architecture)]
            for name, architecture in KNOWN_CHECKPOINTS.items()
        ),
    )
    print(
        "\n--from also takes other checkpoints of these architectures from timm and transformers,"
        "\ntorchvision's AlexNet and GoogLeNet as safetensors files, files of word vectors, "
        "and your own runs."
    )


def recipes() -> None:
    """List the named settings for --recipe, with their published and measured results."""
    for name, path in RECIPES.items():
        about = read_recipe(path)["about"]
        print(f"{name}: {about['summary']}")
        for key in ("data", "published", "reproduced"):
            print(f"  {key.capitalize()}: {about[key]}")
        print("  Differences from the source:")
        for difference in about["differences"]:
            print(f"    - {difference}")


def devices(*, device: Device = "auto") -> None:
    """Show the devices that training would use, and the library versions.

    Args:
        device: The device type to look for. If it is missing, the error gives the remedy.
    """
    from ...train.engine.devices import Runtime

    restrict_devices(device)
    print(Runtime.select(device))
    print(", ".join(f"{name} {version}" for name, version in get_library_versions().items()))


def cache(*, clear: bool = False) -> None:
    """Show the cache's location and contents. Checkpoints are in Hugging Face's own cache.

    Args:
        clear: Delete the cache. It is rebuilt on demand.
    """
    if clear:
        clear_cache()
    rows = []
    for name, (description, _) in CACHE_PARTS.items():
        byte_count = sum(path.stat().st_size for path in list_cache_files(name))
        rows.append([name, description, f"{byte_count / 1e6:,.0f} MB"])
    print_table([str(get_cache_directory()), "contents", "size"], rows)


def _format_sizes(architecture: str) -> list[str]:
    entry = ARCHITECTURES[architecture]
    return [f"{entry.parameter_count / 1e6:.1f} M", f"{entry.image_size} px"]
