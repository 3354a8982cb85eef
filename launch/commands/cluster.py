"""The commands for running on other machines: `submit` and `fetch`."""

import shlex
import subprocess
from typing import Annotated

from cyclopts import Parameter

from ...train import api
from ...train.common.errors import ExemplaxError
from ...train.common.progress import escape_control_characters
from ...train.pretrained.hub import is_on_hub
from ..cluster.remote_command import CommandArgument, RemoteCommand
from ..cluster.slurm import DEFAULT_SLURM_OPTIONS, SlurmOptions, submit_script
from ..cluster.tpu_pod import DEFAULT_POD_OPTIONS, PodOptions
from ..output.streams import print_verbatim
from .options import PrintFlag


def submit(
    *command: CommandArgument,
    print_only: PrintFlag = False,
    slurm: SlurmOptions = DEFAULT_SLURM_OPTIONS,
    pod: PodOptions = DEFAULT_POD_OPTIONS,
) -> int:
    """Submit a train or finetune command to SLURM or to a TPU pod.

    Args:
        command: After --, the command as you would run it locally.
        print_only: Print the script or the gcloud command, and do nothing else.
    """
    uses_pod = pod != DEFAULT_POD_OPTIONS
    if uses_pod and slurm != DEFAULT_SLURM_OPTIONS:
        raise ExemplaxError("Give the options of SLURM or those of a TPU pod, not both.")
    remote_command = RemoteCommand.parse_arguments(
        command, require_data=not uses_pod and not print_only
    )
    if uses_pod:
        gcloud_command = pod.create_gcloud_command(command)
        if print_only:
            print_verbatim(shlex.join(gcloud_command))
            return 0
        try:
            return subprocess.run(gcloud_command).returncode
        except FileNotFoundError:
            raise ExemplaxError("gcloud was not found. Install it, or pass --print.") from None
    script = slurm.create_script(command)
    if print_only:
        print_verbatim(script)
    else:
        remote_command.fetch_source()
        print(f"Submitted job {submit_script(script)}.")
    return 0


def fetch(models: Annotated[list[str], Parameter(consume_multiple=True)], /) -> None:
    """Download checkpoints now, for offline machines that share this one's cache.

    Args:
        models: Hugging Face names, each with an optional @revision.
    """
    for name in models:
        api.fetch(name)
        if is_on_hub(name):
            api.load(name, device="cpu")  # checks every cached tensor against the architecture
        print(escape_control_characters(f"{name} can be loaded offline."))
