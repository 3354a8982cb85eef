"""How the hosts of a job first connect."""

import json
from pathlib import Path

import pytest
from helpers import start_hosts, wait_for_exit

SCRIPT = Path(__file__).with_name("scripts") / "connect_slow_host.py"


@pytest.mark.slow
def test_hosts_wait_for_slow_host_and_use_only_shared_gpu_cache(tmp_path):
    stages = ("before joining", "listing data")
    hosts = [host for stage in stages for host in start_hosts(SCRIPT, stage, tmp_path / stage)]
    for host in hosts:
        stdout, _ = wait_for_exit(host)
        assert json.loads(stdout.splitlines()[-1]) == {
            "host_indices": [0, 1],
            "uses_cache": {"cpu": False, "tpu": True, "gpu-shared": True, "gpu-local": False},
        }
    assert not list(tmp_path.rglob(".probe-*"))
