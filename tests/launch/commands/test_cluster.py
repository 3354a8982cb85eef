"""`submit`, to SLURM and to TPU pods."""

import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import helpers
import pytest
from helpers import assert_weights_equal, find_free_port, read_saved_weights

from exemplax.launch.cluster.slurm import parse_time_limit
from exemplax.research.benchmarks.faults import read_log_without_timings

COMMAND_WITH_METACHARACTERS = ["train", "a b; touch $(echo injected)\n'x", "--model", "lenet"]
TIMEOUT_SECONDS = 300


def install_stub_programs(directory, monkeypatch, **scripts):
    """Put a bash program in `directory`, first on PATH, for each of `scripts`."""
    for name, body in scripts.items():
        (directory / name).write_text(f"#!/bin/bash\n{body}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)


def run_program(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True).stdout


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, [path.read_text() for path in Path().glob("*.out")]
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("time_limit", "expected_seconds"),
    [("30", 1800), ("4:30", 270), ("1:00:05", 3605), ("2-3", 183_600), ("1-0:30", 88_200)],
)
def test_parse_time_limit_follows_slurm(time_limit, expected_seconds):
    assert parse_time_limit(time_limit) == expected_seconds


@pytest.mark.parametrize(
    ("status", "expected_calls"), [(0, []), (2, []), (143, []), (138, ["requeue 7\n"])]
)
def test_script_quotes_arguments_and_requeues_at_time_limit(
    exemplax, tmp_path, monkeypatch, status, expected_calls
):
    options = ["--nodes", 2, "--gpus-per-node", 4, "--time", "2:00:00", "--sbatch", "comment=a b"]
    script = exemplax("submit", *options, "--print", "--", *COMMAND_WITH_METACHARACTERS)
    for directive in ("nodes=2", "gres=gpu:4", "signal=USR1@120", "requeue", 'comment="a b"'):
        assert f"#SBATCH --{directive}\n" in script
    install_stub_programs(
        tmp_path,
        monkeypatch,
        srun=f'printf "%s\\0" "$@"; exit {status}',
        scontrol='echo "$@" >scontrol.log',
    )
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    process = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert process.returncode == status
    assert process.stdout.split("\0")[-5:-1] == COMMAND_WITH_METACHARACTERS
    assert [path.read_text() for path in tmp_path.glob("scontrol.log")] == expected_calls
    assert not (tmp_path / "injected").exists()


def test_submit_passes_script_to_sbatch(exemplax, tmp_path, monkeypatch):
    install_stub_programs(tmp_path, monkeypatch, sbatch='cat >script.sh; echo "42;cluster"')
    command = ["--time", 60, "--", "train", ".", "--model", "lenet"]
    assert "42." in exemplax("submit", *command)
    assert Path("script.sh").read_text() + "\n" == exemplax("submit", "--print", *command)


def test_pod_runs_command_on_every_worker(exemplax, tmp_path, monkeypatch):
    submit = ["submit", "--tpu", "pod", "--zone", "z"]
    arguments = shlex.split(exemplax(*submit, "--print", "--", *COMMAND_WITH_METACHARACTERS))
    assert shlex.join(arguments[:-1]) == "gcloud compute tpus tpu-vm ssh pod --zone=z --worker=all"
    install_stub_programs(
        tmp_path,
        monkeypatch,
        gcloud='last=${!#}; bash -c "${last#--command=}"',
        python3='printf "%s\\0" "$EXEMPLAX_HOSTS" "$@" >python.log',
    )
    exemplax(*submit, "--", *COMMAND_WITH_METACHARACTERS)
    expected = ["tpu", "-m", "exemplax.launch", *COMMAND_WITH_METACHARACTERS]
    assert (tmp_path / "python.log").read_text().split("\0")[:-1] == expected


@pytest.mark.parametrize(
    ("options", "command", "expected"),
    [
        (["--time=60"], "predict a", "train or finetune"),
        (["--time=60"], "train nowhere --model lenet", "nowhere"),
        (["--time=60"], "train . --model lenett", "'lenet'"),
        (["--time=60"], "train . --model lenet --epochs 0", "epochs"),
        (["--time=2h"], "train . --model lenet", "--time"),
        (["--time=1"], "train . --model lenet", "--time"),
        (["--time=9", "--nodes=0"], "train . --model lenet", "--nodes"),
        (["--time=9", "--partition=a\nb"], "train . --model=mlp", "partition="),
    ],
)
def test_submit_rejects_invalid_arguments(exemplax, options, command, expected):
    assert expected in exemplax("submit", *options, "--", *command.split(), status=2)


@pytest.fixture
def slurm_cluster(tmp_path_factory, monkeypatch):
    if not shutil.which("slurmctld") or os.geteuid() != 0:
        pytest.skip("needs Debian's slurm-wlm and munge, and root")
    directory = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    script = Path(helpers.__file__).with_name("slurm.sh")
    with subprocess.Popen([script, directory, str(find_free_port())]) as process:
        try:
            wait_until(
                lambda: (directory / "slurmd.log").exists() and "idle" in run_program("sinfo")
            )
            yield
        finally:
            run_program("scancel", "--user=root")
            process.terminate()


@pytest.mark.slow
def test_slurm_job_resumes_after_time_limit_and_preemption(slurm_cluster, exemplax, corpus):
    command = ["train", corpus, "--model", "rnn-lm", "--dim", 8, "--steps", 3000, "--batch-size", 2]
    options = ["--time", 20, "--tasks-per-node", 2, "--cpus-per-task", 1]
    stdout = exemplax("submit", *options, "--", *command, "--out", "interrupted")
    job_id = re.findall(r"\d+", stdout)[0]
    log_path = Path("interrupted/log.jsonl")
    output_path = Path(f"slurm-{job_id}.out")

    def count_output(text):
        return output_path.read_text().count(text)

    def interrupt_job(restart_count, *arguments):
        wait_until(lambda: log_path.exists() and count_output("Resuming") == restart_count)
        log_size = log_path.stat().st_size
        wait_until(lambda: log_path.stat().st_size > log_size)
        run_program(*arguments)
        wait_until(lambda: count_output("Stopped at") == 2 * restart_count + 2)

    interrupt_job(0, "scancel", "--signal=USR1", job_id)  # as SLURM does before the time limit
    interrupt_job(1, "sbatch", "--partition=urgent", "--exclusive", "--wrap=true")
    wait_until(lambda: not run_program("squeue", "--noheader"))
    assert count_output("2 cpu devices on 2 hosts") == 3
    assert count_output("The model is in") == 1

    exemplax("sweep", "--seeds", 1, *options, "--out", "reference", "--", *command)
    wait_until(lambda: not run_program("squeue", "--noheader"))
    assert_weights_equal(read_saved_weights("interrupted"), read_saved_weights("reference/seed=0"))
    assert read_log_without_timings(Path("interrupted")) == read_log_without_timings(
        Path("reference/seed=0")
    )
