"""The commands that inspect or convert a model: `similar`, `explain` and `export`."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...train import api
from ...train.common.progress import escape_control_characters
from ...train.config.settings import Format, with_defaults
from ...train.pretrained.sources import resolve_source
from ..output.display import print_neighbors
from .options import (
    DEFAULT_DECODING,
    DEFAULT_LOADING,
    DEFAULT_READING,
    DecodingOptions,
    LoadingOptions,
    Paths,
    ReadingOptions,
    Strings,
    collect_options,
)
from .validators import validate_text_option

OPERATORS = ("+", "-")


def similar(
    model: str,
    words: Annotated[list[str], Parameter(consume_multiple=True)],
    /,
    *,
    top: int = 10,
) -> None:
    """List the nearest neighbors of each word, or of a sum such as king - man + woman.

    Args:
        model: A file of word vectors, or a run of word vectors or of a language model.
        words: Words, or a sum with spaces around its operators.
        top: The number of neighbors. By default 10.
    """
    terms = " ".join(words).split()
    vectors = api.load_vectors(model, [term for term in terms if term not in OPERATORS])
    is_sum = len(terms) > 1 and any(term in OPERATORS for term in terms)
    if not is_sum:
        print_neighbors({word: vectors.similar(word, top=top) for word in words})
        return
    added_words: list[str] = []
    subtracted_words: list[str] = []
    for previous, term in pairwise(["+", *terms]):
        if term in OPERATORS:
            continue
        if previous == "-":
            subtracted_words.append(term)
        else:
            added_words.append(term)
    neighbors = vectors.similar(added_words, minus=subtracted_words, top=top)
    print_neighbors({" ".join(terms): neighbors})


def explain(
    model: str,
    inputs: Paths = (),
    /,
    *,
    out: Path,
    text: Strings = (),
    method: Strings = (),
    layer: str | None = None,
    label: str | None = None,
    unit: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    overwrite: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
    decoding: DecodingOptions = DEFAULT_DECODING,
    loading: LoadingOptions = DEFAULT_LOADING,
) -> None:
    """Visualize what a model has learned, and which parts of an input drive its prediction.

    Args:
        model: A run, a Hugging Face name, a checkpoint directory or a file of vectors.
        inputs: Images, or text files. For vectors, files of words; by default the most frequent.
        out: The directory for index.html and arrays.npz.
        text: Texts or words to explain, after those in any files.
        method: By default all that apply to the model, of grad-cam, occlusion, attention, maps,
            patches, filters, integrated-gradients, alignment and map.
        layer: The stage or block to inspect.
        label: The class to explain. By default, the predicted one.
        unit: The channels whose maps and patches to show. By default, the most activated.
        overwrite: Replace the files if they exist.
    """
    from ...research.explain import explain

    source = resolve_source(model)
    validate_text_option(source, text)
    # The heat maps are small differences, which bfloat16 would round away.
    predictor = with_defaults(loading, precision="float32").load_predictor(source)
    explain(
        predictor,
        [*inputs, *text],
        out=out,
        methods=method,
        layer=layer,
        label=label,
        units=unit,
        overwrite=overwrite,
        **collect_options(decoding, reading),
    )
    print(escape_control_characters(f"The explanation is in {out / 'index.html'}"))


def export(
    model: str,
    /,
    *,
    format: Format,
    out: Path,
    overwrite: bool = False,
    loading: LoadingOptions = DEFAULT_LOADING,
) -> None:
    """Export a model with its labels and preprocessing, and verify the export.

    Args:
        model: A run, a Hugging Face name, a checkpoint directory or a file of vectors.
        format: exemplax holds any model, safetensors loads in timm or transformers, and onnx and
            stablehlo hold classifiers. The rest are for word vectors.
        out: The output directory; for onnx and for word vectors, the output file.
        overwrite: Replace it if it exists.
    """
    api.export(model, format=format, out=out, overwrite=overwrite, **collect_options(loading))
