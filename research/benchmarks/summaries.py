"""Tables that summarize repeated runs of Exemplax and its peers."""

from collections.abc import Callable, Mapping, Sequence
from statistics import mean, median

from .processes import TimedRun, print_table

type TimedJob = Callable[[], TimedRun]

TORCH_VARIANTS = {"PyTorch, stock": False, "PyTorch, tuned": True}  # to the keyword `tuned`


def format_range(values: Sequence[float], format_spec: str) -> str:
    """Return " (MIN to MAX)" in `format_spec`, or "" if there is only one of `values`."""
    if len(values) < 2:
        return ""
    return f" ({min(values):{format_spec}} to {max(values):{format_spec}})"


def format_mean(values: Sequence[float], format_spec: str) -> str:
    """Return the mean and the range of `values` in `format_spec`, or "" if there are none."""
    if not values:
        return ""
    return format(mean(values), format_spec) + format_range(values, format_spec)


def compare_rates(
    heading: str, jobs: Mapping[str, TimedJob], round_count: int, unit: str = "Images"
) -> None:
    """Run `jobs` in alternation, and print each median rate and its ratio to each peer's.

    Args:
        heading: The heading of the first column.
        jobs: By row title. Each result has `per_second`. A title without "Exemplax" is a peer's.
        round_count: The number of runs of each job.
        unit: What the rates count.
    """
    rates: dict[str, list[float]] = {title: [] for title in jobs}
    for _ in range(round_count):
        for title, job in jobs.items():
            rates[title].append(job().result["per_second"])
    peer_rates = {title: median(rates[title]) for title in jobs if "Exemplax" not in title}
    rows = []
    for title, values in rates.items():
        ratios = [f"{median(values) / peer_rate:.2f}" for peer_rate in peer_rates.values()]
        rows.append([title, f"{median(values):,.1f}{format_range(values, ',.1f')}", *ratios])
    print_table([heading, f"{unit}/s", *(f"Speedup over {title}" for title in peer_rates)], rows)


def print_durations(heading: str, runs_by_title: Mapping[str, Sequence[TimedRun]]) -> None:
    """Print median durations and mean scores, with their ranges.

    Args:
        heading: The heading of the first column.
        runs_by_title: The first entry is the baseline. Each key of its results is a score column.
    """
    baseline_runs = next(iter(runs_by_title.values()))
    baseline_seconds = median(run.seconds for run in baseline_runs)
    score_names = list(baseline_runs[0].result)
    rows = []
    for title, runs in runs_by_title.items():
        durations = [run.seconds for run in runs]
        duration = f"{median(durations):.1f} s{format_range(durations, '.1f')}"
        scores = [format_mean([run.result[name] for run in runs], ".3f") for name in score_names]
        rows.append([title, duration, f"{baseline_seconds / median(durations):.1f}", *scores])
    print_table([heading, "Time", "Speedup", *score_names], rows)
