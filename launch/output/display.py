"""Tables and lists for standard output."""

from collections.abc import Iterable, Mapping, Sequence

from ...train.common.progress import escape_control_characters


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `header` and `rows`, with the first column left-aligned and the rest right-aligned.

    Cells are never wrapped or truncated, so that grep works.
    """
    from rich.cells import cell_len

    lines = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
    name_width, *value_widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    for name, *values in lines:
        padded_name = name + " " * (name_width - cell_len(name))
        padded_values = map(str.rjust, values, value_widths, strict=True)
        print(padded_name, *padded_values, sep="  ")


def print_neighbors(neighbors_by_query: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    """Print each word and similarity in `neighbors_by_query`. Multiple queries get headings."""
    for index, (query, neighbors) in enumerate(neighbors_by_query.items()):
        if index > 0:
            print()
        if len(neighbors_by_query) > 1:
            print(escape_control_characters(f"{query}:"))
        for word, similarity in neighbors:
            print(f"{escape_control_characters(word)}\t{similarity:.4f}")
