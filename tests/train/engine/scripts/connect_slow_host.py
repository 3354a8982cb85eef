"""One host of a job in test_rendezvous.py: connect_slow_host.py SLOW_STAGE CACHE_DIRECTORY."""

import json
import os
import sys
import time
from pathlib import Path

import jax

from exemplax.train.engine.cluster import get_distributed_arguments, join_hosts
from exemplax.train.engine.hosts import run_on_all_hosts
from exemplax.train.engine.rendezvous import can_use_cache

DELAY_SECONDS = 35  # Gloo's connection timeout is 30


def main(slow_stage, cache_directory):
    def delay_second_host(stage):
        if stage == slow_stage and jax.process_index() == 1:
            time.sleep(DELAY_SECONDS)

    jax.distributed.initialize(**get_distributed_arguments(os.environ))
    delay_second_host("before joining")
    join_hosts()
    delay_second_host("listing data")
    host_indices = run_on_all_hosts(jax.process_index)

    uses_cache = {"cpu": jax.config.jax_enable_compilation_cache, "tpu": can_use_cache("tpu")}
    for key, name in {"gpu-shared": "shared", "gpu-local": f"host-{jax.process_index()}"}.items():
        os.environ["EXEMPLAX_CACHE_DIR"] = str(Path(cache_directory, name))
        uses_cache[key] = can_use_cache("gpu")
    print(json.dumps({"host_indices": host_indices, "uses_cache": uses_cache}))


if __name__ == "__main__":
    main(*sys.argv[1:])
