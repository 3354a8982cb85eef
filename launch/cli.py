"""The `exemplax` entry point. Commands import heavy libraries lazily, so `--help` is fast."""

import errno
import gc
import io
import os
import signal
import sys
import warnings
from contextlib import suppress

from cyclopts import App, CycloptsError, Parameter

from ..train.common.allocator import configure_allocator
from ..train.common.errors import ExemplaxError, HostConnectionError, Interrupted
from ..train.common.progress import escape_control_characters, log_info
from ..train.engine.platforms import mark_command_line_process
from .cluster.supervision import stop_with_parent
from .commands import (
    cluster,
    demo,
    environment,
    inspect,
    predict,
    reproduce,
    rerank,
    sweep,
    training,
)
from .commands.validators import validate_paths
from .output.streams import discard_output, flush_or_discard_output, reopen_closed_streams

ERROR_STATUS = 2
SIGNAL_STATUS_OFFSET = 128  # a shell reports termination by signal N as 128 + N
BROKEN_PIPE_STATUS = 141  # SIGPIPE

# In the order of `--help`. Each function's name, signature and docstring define its command.
COMMANDS = (
    demo.demo,
    environment.models,
    environment.recipes,
    environment.devices,
    training.check,
    training.pack,
    training.train,
    training.finetune,
    predict.evaluate,
    predict.predict,
    rerank.rerank,
    predict.embed,
    predict.generate,
    inspect.similar,
    inspect.explain,
    inspect.export,
    sweep.sweep,
    sweep.compare,
    cluster.submit,
    cluster.fetch,
    reproduce.reproduce,
    environment.cache,
)

app = App(
    name="exemplax",
    help="From raw files to a trained, evaluated model.",
    default_parameter=Parameter(negative=(), show_default=False, validator=validate_paths),
    exit_on_error=False,
    print_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for index, command in enumerate(COMMANDS):
    app.command(command, sort_key=index)


def run_cli(arguments: list[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit status."""
    try:
        status = app(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `exemplax predict ... | head`
        discard_output()
        return BROKEN_PIPE_STATUS
    except (ExemplaxError, CycloptsError, OSError) as error:
        flush_or_discard_output()
        is_closed = isinstance(error, OSError) and error.errno == errno.EBADF
        _print_error("Error: standard output is closed." if is_closed else f"Error: {error}")
        if isinstance(error, HostConnectionError):
            os._exit(1)  # a normal exit would wait for the disconnected host
        return ERROR_STATUS
    except Interrupted as interruption:
        _print_error(str(interruption))
        return SIGNAL_STATUS_OFFSET + interruption.signal_number
    except KeyboardInterrupt:
        log_info("Interrupted.")
        return SIGNAL_STATUS_OFFSET + signal.SIGINT
    return status or 0


def _print_error(message: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        print(escape_control_characters(message), file=sys.stderr, flush=True)


def main() -> None:
    """Configure the process for command-line use, run the command in `sys.argv`, and exit."""
    reopen_closed_streams()
    stop_with_parent()
    mark_command_line_process()
    configure_allocator()
    gc.set_threshold(50_000)  # importing and tracing allocate many objects, and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module="PIL")  # metadata warnings, which name no file
    status = run_cli()
    gc.freeze()  # skips half a second of collecting JAX's objects at exit
    sys.exit(status)
