"""The GPU benchmark command."""

import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from ...train.common.errors import create_unknown_name_error
from .gpu_rows import create_rows
from .gpu_runner import HEADER, Row, Runner
from .gpu_workspace import Workspace
from .processes import CURRENT_PYTHON, PeerPython

Side = Literal["both", "ours", "peer"]


def benchmark_gpu(
    data: Path,
    *,
    peer_python: PeerPython = CURRENT_PYTHON,
    only: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    side: Side = "both",
    out: Path | None = None,
    logs: Path | None = None,
    time_limit: float = 570,
    job_timeout: float = 240,
    concurrent: bool = True,
    tiny: bool = False,
) -> None:
    """Compare steps and whole jobs with tuned PyTorch on one GPU. Nothing is downloaded.

    With several GPUs, choose one by CUDA_VISIBLE_DEVICES. The exit status is 1 if a row fails.

    Parameters
    ----------
    data
        A directory with cifar10_jpeg/, photos/ (any JPEG files) and text/{sst2,multi30k,ptb}/.
    only
        Rows to run, in this order. The default is cifar10, resnet50, resnet50-groups, vit-small,
        convnext-tiny, bert, gpt2, pack-jpeg, pack-raw, finetune, sst2, multi30k and vectors.
        The others are bert-dropout, gpt2-dropout, pack-jpeg-start, pack-raw-start, multi30k-full.
    side
        Measure Exemplax (ours), the peer, or both.
    out
        A file to which each row is also appended.
    logs
        The directory for every process's output. The default is a new temporary directory.
    time_limit
        Seconds after which the remaining rows are skipped.
    job_timeout
        Seconds that one side of a row may take to prepare, and again to run.
    concurrent
        Compile the step and pack rows at the same time, and then time them one by one.
        This saves minutes, but both sides then autotune their kernels on a shared GPU.
    tiny
        Run everything at a tiny size on the CPU, to check the command.
    """
    start_time = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that child processes are killed
    log_directory = logs or Path(tempfile.mkdtemp(prefix="exemplax-gpu-logs-"))
    log_directory.mkdir(parents=True, exist_ok=True)
    runner = Runner(log_directory, time_limit, job_timeout)

    def write_report(text: str) -> None:
        print(text, flush=True)
        if out:
            with out.open("a") as file:
                print(text, file=file)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work_directory:
        workspace = Workspace(data.resolve(), Path(work_directory), peer_python, tiny)
        rows = select_rows(create_rows(workspace), only, side)
        # These also bring both sides' libraries into the page cache before a cold process is timed.
        job = runner.create_job("devices")
        finish_device_check = job.start_process(
            *workspace.get_cli_launch(Path(work_directory), "devices")
        )
        if any("peer" in row.sides for row in rows):
            peer_info, _ = job.run_process(
                *workspace.get_peer_launch("torch_device.describe_device")
            )
            write_report(f"Peer: PyTorch {peer_info['version']} on {peer_info['device']}.")
            if not peer_info["has_gensim"]:
                rows = [remove_side(row, "peer") if row.name == "vectors" else row for row in rows]
        finish_device_check()
        write_report(f"Logs: {log_directory}\n\n{HEADER}")
        with closing(runner.run_rows(rows, concurrent=concurrent)) as reports:
            for report in reports:
                write_report(report)
                print(f"[{time.monotonic() - start_time:.0f} s]", file=sys.stderr, flush=True)
        write_report("".join(f"\n- {row.name}: {row.description}" for row in rows))
    if any(isinstance(result, str) for result in runner.results.values()):
        sys.exit(1)


def remove_side(row: Row, side: str) -> Row:
    """Return `row` without the measurement of `side`."""
    return replace(row, sides={name: value for name, value in row.sides.items() if name != side})


def select_rows(rows: Sequence[Row], names: Sequence[str], side: Side) -> list[Row]:
    """Return the rows with these `names`, or else the default rows, reduced to `side`."""
    by_name = {row.name: row for row in rows}
    for name in names:
        if name not in by_name:
            raise create_unknown_name_error("row", name, by_name)
    selected = [by_name[name] for name in names] or [row for row in rows if row.is_default]
    if side != "both":
        selected = [remove_side(row, "peer" if side == "ours" else "ours") for row in selected]
    return [row for row in selected if row.sides]
