"""Scheduling and reports of the GPU benchmark, and the benchmarks' calls to child processes."""

import ast
import os
import sys
from pathlib import Path

import pytest

from exemplax.research.benchmarks import image_training
from exemplax.research.benchmarks.gpu import select_rows
from exemplax.research.benchmarks.gpu_rows import COLD_SECONDS, IMAGE_RATE, create_rows, start_step
from exemplax.research.benchmarks.gpu_runner import Row, Runner, format_row
from exemplax.research.benchmarks.gpu_workspace import Workspace
from exemplax.research.benchmarks.peers import rates
from exemplax.research.benchmarks.processes import TimedRun
from exemplax.train import ExemplaxError


def create_side(before_start="", rate="1"):
    program = f"""
import json, os, runpy
{before_start}
runpy.run_path({rates.__file__!r})["wait_for_start"]()
print(json.dumps({{"per_second": {rate}}}))
"""
    launch = [sys.executable, "-IS", "-c", program], dict(os.environ)
    return lambda job: start_step(job, launch, IMAGE_RATE)


def create_row(name, **sides):
    return Row(name, sides, "", compiles_ahead=True)


def test_rows_are_timed_after_all_compile_and_continue_after_failure(tmp_path):
    markers = tmp_path / "markers"
    markers.mkdir()
    write_marker = f"open(f'{markers}/{{os.getpid()}}', 'w').close()"
    marker_count = f"len(os.listdir('{markers}'))"
    shared_peer = create_side(write_marker, rate="2")
    rows = [
        create_row("first", ours=create_side(write_marker, marker_count), peer=shared_peer),
        create_row("second", ours=create_side("raise ValueError('bad shape')"), peer=shared_peer),
        create_row("third", ours=create_side(write_marker, marker_count)),
    ]
    first, second, third = Runner(tmp_path, 600, 600).run_rows(rows)
    assert first == "| first | images/s | 3 | 2 | 1.50 |"
    assert second.startswith("| second | images/s |  | 2 |  |\nsecond, ours: exit status 1")
    assert second.endswith("ValueError: bad shape")
    assert "bad shape" in (tmp_path / "second-ours-0.log").read_text()
    assert third == "| third | images/s | 3 |  |  |"


def test_side_is_repeated_alone_after_running_out_of_memory(tmp_path):
    marker = str(tmp_path / "marker")
    fail_once = (
        f"if not os.path.exists({marker!r}): os.mkdir({marker!r}); raise OSError('out of memory')"
    )
    rows = [create_row("a", ours=create_side(fail_once)), create_row("b", ours=create_side())]
    runner = Runner(tmp_path, 600, 600)
    assert list(runner.run_rows(rows)) == [f"| {name} | images/s | 1 |  |  |" for name in "ab"]
    statuses = [process.returncode for job in runner.jobs for process in job.processes]
    assert statuses == [1, 0, -9, 0]


def test_timeout_kills_process_and_time_limit_skips_rows(tmp_path):
    rows = [create_row("step", ours=create_side("import time; time.sleep(600)"))]
    runner = Runner(tmp_path, 600, job_timeout=0)
    assert "step, ours: timed out" in "".join(runner.run_rows(rows))
    assert [process.returncode for job in runner.jobs for process in job.processes] == [-9]
    reports = Runner(tmp_path, 0, 600).run_rows(rows, concurrent=False)
    assert list(reports) == ["step, ours: skipped at the time limit"]


def test_shorter_duration_has_ratio_above_one():
    report = format_row(create_row("job"), {"ours": {COLD_SECONDS: 10}, "peer": {COLD_SECONDS: 25}})
    assert report == "| job | cold process, s | 10.0 | 25.0 | 2.50 |"


def test_select_rows_by_name_and_side(tmp_path):
    rows = create_rows(Workspace(tmp_path, tmp_path, tmp_path, tiny=False))
    default_names = [row.name for row in select_rows(rows, (), "both")]
    assert default_names[0] == "cifar10"
    assert "bert-dropout" not in default_names
    selected = select_rows(rows, ["bert-dropout", "pack-raw", "cifar10"], "peer")
    assert [(row.name, *row.sides) for row in selected] == [
        ("bert-dropout", "peer"),
        ("cifar10", "peer"),
    ]
    with pytest.raises(ExemplaxError, match=r"cifar\b.*cifar10"):
        select_rows(rows, ["cifar"], "both")


def test_cifar10_reports_one_cold_run_of_each_side(monkeypatch, capsys, tmp_path):
    def run_peer(python, job, **arguments):
        assert arguments == {"directory": tmp_path, "epochs": 8, "batch_size": 2000, "warm_runs": 0}
        return TimedRun({"accuracy": 0.9375, "extra_seconds": 0.0}, 2000, 3)

    def run_cold_training(python, *arguments):
        assert arguments == ("train", tmp_path, "--recipe", "cifar10-fast")
        return TimedRun({"test": {"accuracy": 0.94}}, 1000, 2)

    monkeypatch.setattr(image_training, "run_peer_job", run_peer)
    monkeypatch.setattr(image_training, "run_cold_training", run_cold_training)
    image_training.benchmark_cifar10(tmp_path, peer_python=tmp_path)
    _, _, exemplax_row, peer_row = capsys.readouterr().out.strip().splitlines()
    assert exemplax_row.endswith("| 94.00% | 1,000 s | 2.0 GB |")
    assert peer_row.endswith("| 93.75% | 2,000 s | 3.0 GB |")


def test_job_names_and_keywords_match_their_functions():
    """Jobs are named by strings, which no type checker follows. Peers cannot be imported here."""
    directory = Path(image_training.__file__).parent
    job_files = {file.stem: file for file in directory.glob("peers/*.py")}
    job_files |= {file.stem: file for file in directory.glob("*_jobs.py")}
    signatures = {
        f"{module}.{node.name}": node.args
        for module, file in job_files.items()
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.FunctionDef)
    }

    def is_job_name(node):
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            return False
        module, _, function = node.value.partition(".")
        return module in job_files and function.isidentifier() and function != "py"

    nodes = [n for file in directory.glob("*.py") for n in ast.walk(ast.parse(file.read_bytes()))]
    job_names = {node.value for node in nodes if is_job_name(node)}
    assert "torch_airbench.train_cifar10" in job_names
    assert not job_names - signatures.keys()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        keywords = {keyword.arg for keyword in call.keywords if keyword.arg}
        for job in filter(is_job_name, call.args):
            signature = signatures[job.value]
            if not signature.kwarg:
                assert keywords <= {parameter.arg for parameter in signature.args}, job.value
