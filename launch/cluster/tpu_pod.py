"""A command on every worker of a TPU pod, through gcloud."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from cyclopts import Parameter

from ...train.common.errors import ExemplaxError


@Parameter(name="*", group="TPU pod")
@dataclass(frozen=True)
class PodOptions:
    tpu: str | None = None
    "The name of a TPU pod, to run on all of its workers instead of SLURM."
    zone: str | None = None
    "By default, gcloud's."
    project: str | None = None
    "By default, gcloud's."
    directory: str = "."
    "The working directory on each worker. By default, the home directory."

    def create_gcloud_command(self, arguments: Sequence[str]) -> list[str]:
        """Return the gcloud command that runs `exemplax` with `arguments` on every worker."""
        if not self.tpu or self.tpu.startswith("-"):
            raise ExemplaxError(f"--tpu must be the name of a pod; got {self.tpu or 'none'}.")
        directory = shlex.quote(self.directory.removeprefix("~/"))
        program = shlex.join(["python3", "-m", "exemplax.launch", *arguments])
        worker_command = f"cd -- {directory} && EXEMPLAX_HOSTS=tpu {program}"
        command = ["gcloud", "compute", "tpus", "tpu-vm", "ssh", self.tpu]
        if self.zone:
            command.append(f"--zone={self.zone}")
        if self.project:
            command.append(f"--project={self.project}")
        return [*command, "--worker=all", f"--command={worker_command}"]


DEFAULT_POD_OPTIONS = PodOptions()
