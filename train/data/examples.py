"""An example with its labels, and a listing of examples with a record of what was skipped.

The base classes describe images. `text/examples.py` overrides what differs for text.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from ..common.errors import format_count, format_names, format_omissions
from ..common.files import compute_hex_digest
from ..common.progress import log_info
from ..common.threads import map_chunked
from ..config.settings import ReadOptions
from .categorical import Categorical
from .hashing import Digests
from .images.decode import (
    Pixels,
    Preprocessing,
    Source,
    UnreadableImageError,
    decode_image,
    estimate_median_side,
)
from .images.digests import compute_content_digest, compute_source_digests, load_cached_digests
from .label_checks import reject_quantities
from .origin import Origin, get_display_path
from .targets import Target
from .walking import OmittedNames

if TYPE_CHECKING:
    from .tables.table import Table


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    """One input and its annotations. `name` identifies it in messages and outputs."""

    name: str
    source: Source  # None for a table row with no path
    label: str = ""
    group: str = ""  # examples of one group stay in one split
    tags: tuple[str, ...] | None = None  # the parts of a multi-label `label`
    cells: tuple[tuple[str, str], ...] = ()  # the column names and values of its table row

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if self.tags is None else self.tags

    @property
    def is_blank(self) -> bool:
        """Whether this is a text with no content. An image is never blank."""
        return False


class _CachedTargets(NamedTuple):
    examples: list[Example]
    targets: Categorical[Target]


@dataclass
class Listing:
    """The examples of one split. Readers extend or replace `examples`, and never edit an item."""

    examples: list[Example] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    omitted: OmittedNames = field(default_factory=lambda: defaultdict(list))
    separator: str = ""  # between an example's labels; empty for single-label data
    is_streamed: bool = False  # there are too many images to decode each one before training
    _cache: _CachedTargets | None = field(default=None, init=False, repr=False, compare=False)
    noun = "image"

    @property
    def is_tagged(self) -> bool:
        """Whether each example has a tag for each of its words."""
        return False

    @property
    def targets(self) -> Categorical[Target]:
        """Each example's target. It is recomputed after `examples` is extended or replaced."""
        cache = self._cache
        if (
            cache is None
            or cache.examples is not self.examples
            or len(cache.targets) != len(self.examples)
        ):
            cache = self._cache = _CachedTargets(self.examples, collect_targets(self.examples))
        return cache.targets

    @cached_property
    def digests(self) -> Digests:
        """Each example's content digest. Access it only once the listing is complete."""
        sources = [example.source for example in self.examples]
        if self.is_streamed:
            return load_cached_digests(sources)
        return compute_source_digests(sources, compute_content_digest)

    def estimate_typical_side(self, limit: int) -> int:
        """Return the median shorter side of a sample of the images, up to `limit`."""
        return estimate_median_side([example.source for example in self.examples], limit)

    def compute_fingerprint(self) -> str:
        """Return a string that depends on the content, labels, groups and order, not on paths."""
        annotations = ascii([(example.label, example.group) for example in self.examples])
        content = compute_hex_digest(self.digests.tobytes() + annotations.encode())
        return f"{format_count(len(self.examples), 'image')}, {content}"

    @staticmethod
    def concatenate_examples(parts: Sequence[Any]) -> Any:
        """Concatenate `parts`, each of which is the `examples` of a listing of this type."""
        return list(chain.from_iterable(parts))

    def get_labels(self) -> tuple[str, ...]:
        """Return the distinct labels, sorted."""
        return tuple(sorted({label for target in self.targets.values for label in target.labels}))

    def check_numeric_labels(self, options: ReadOptions) -> None:
        """Raise if the labels may be a quantity, and otherwise log that numbers are classes.

        The check is skipped if `options` names the task, or the format declares its classes.
        """
        origins = [origin for origin in self.origins if not origin.declares_classes]
        if options.task or not origins or self.is_tagged:
            return
        counts: Counter[str] = Counter()
        for target, row_count in self.targets.count_values().items():
            counts.update(dict.fromkeys(target.labels, row_count))
        column_name = "".join(origins[0].label_columns)
        numeric_class_count = reject_quantities(counts, format_names(origins), column_name)
        if numeric_class_count > 2:
            log_info(
                f"The labels are numbers. Each of the {len(counts):,} is a class, in no order."
            )

    def add_omitted(self, reason: str, names: Sequence[str]) -> None:
        """Record that the files or rows with these `names` were skipped for `reason`."""
        if names:
            self.omitted[reason] += names

    def drop_blank_rows(self, table: Table) -> Table:
        """Return `table` without its empty rows, and record everything that it omits."""
        table = table.drop_blank_rows()
        for reason, names in table.omitted.items():
            self.add_omitted(reason, names)
        return table

    def format_summary(self) -> str:
        """Return the number of examples and classes, and their origins."""
        examples = format_count(len(self.examples), self.noun)
        classes = format_count(len(self.get_labels()), "class", "classes")
        if self.separator:
            classes += " (multi-label)"
        return f"{examples} in {classes}, from {format_names(self.origins)}"

    def format_omissions(self) -> list[str]:
        """Return one message for each reason in `omitted`."""
        return format_omissions(
            {reason: list(map(get_display_path, names)) for reason, names in self.omitted.items()}
        )


def collect_targets(examples: Sequence[Example]) -> Categorical[Target]:
    """Return the target of each of `examples`."""
    return Categorical.from_rows(Target(example.label, example.tags) for example in examples)


def compute_image_digests(
    examples: Sequence[Example], compute_digest: Callable[[Source], int]
) -> Digests:
    """Return `compute_digest` of the source of each of `examples`."""
    return compute_source_digests([example.source for example in examples], compute_digest)


def iter_decoded[T](
    examples: Sequence[Example], preprocessing: Preprocessing, transform: Callable[[Pixels, int], T]
) -> Iterator[T | UnreadableImageError]:
    """Decode `examples` in threads, and yield `transform(pixels, original_area)` in order.

    An image that cannot be decoded with `preprocessing` yields its error instead.
    """

    def decode_example(example: Example) -> T | UnreadableImageError:
        try:
            return transform(*decode_image(example.source, preprocessing))
        except UnreadableImageError as error:
            return UnreadableImageError(str(error))  # without the traceback, which holds pixels

    return map_chunked(decode_example, examples)


def report_unreadable(problems: Sequence[tuple[Example, object]], outcome: str = "Skipped") -> None:
    """Log each example and reason in `problems`, under a heading that starts with `outcome`."""
    if not problems:
        return
    first_example, _ = problems[0]
    noun = "blank text" if first_example.is_blank else "unreadable image"
    log_info(f"{outcome} {format_count(len(problems), noun)}:")
    for example, reason in problems:
        log_info(f"  {example.name:.1000}: {reason}")
