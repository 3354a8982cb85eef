"""The `reproduce` command."""

from pathlib import Path

from ...train.common.progress import log_info
from ..output.display import print_table
from ..output.paths import check_outputs, lock_outputs


def reproduce(
    name: str | None = None,
    /,
    *,
    quick: bool = False,
    data_dir: Path | None = None,
    out: Path = Path("runs/experiments"),
    overwrite: bool = False,
) -> None:
    """Rerun a classic experiment, and compare its measurements with the published ones.

    Args:
        name: The experiment. Without it, they are listed.
        quick: Run at a small size, at which results that need training are not comparable.
        data_dir: The directory to search recursively for data. Missing public files are downloaded.
        out: The directory for NAME.html, with the table and figures. By default runs/experiments.
        overwrite: Replace that file if it exists.
    """
    from ...research.experiments import catalog

    if name is None:
        rows = ([key, *spec] for key, spec in catalog.EXPERIMENTS.items())
        print_table(["experiment", "shows", "data", "time"], rows)
        return
    page_path = out.expanduser() / f"{name}.html"
    with lock_outputs([page_path]):
        check_outputs([page_path], overwrite=overwrite)
        result = catalog.reproduce(name, quick=quick, data_dir=data_dir, out=out)
    print_table(catalog.CLAIM_COLUMNS, (claim.format_row() for claim in result.claims))
    log_info(f"The figures are in {page_path}")
