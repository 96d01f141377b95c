"""The `tagrec` command line.

A command parses its arguments, calls the library and prints the result. Its imports are lazy, so
that `--help` is fast.
"""

import gc
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from tagrec_cli import __version__
from tagrec_cli.cli import experiments, info, init, model_files, recommend, report, serve
from tagrec_cli.cli.text import write_line
from tagrec_cli.support.errors import INTERRUPTED_EXIT_STATUS, TagrecError, describe_system_error
lazy from tagrec_cli.experiment.unfinished import UnfinishedRunError, format_tracebacks

SHUTDOWN_TIMEOUT_SECONDS = 0.7  # for the command to unwind after Ctrl-C


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="tagrec")
def cli() -> None:
    """Train, evaluate and serve tag-aware and context-aware recommenders.

    Try `tagrec train --config demo.yaml`, or start from your own file with `tagrec init FILE`.
    """


for command in (
    *experiments.COMMANDS,
    report.report,
    *recommend.COMMANDS,
    *model_files.COMMANDS,
    serve.serve,
    init.init,
    info.show_info,
):
    cli.add_command(command)


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status.

    The command runs on a second thread, so that the main thread handles Ctrl-C immediately, even
    during a long library call.
    """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads would only busy-wait; see threads.py
    # Pydantic's plug-in discovery reads the metadata of every installed package.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    _configure_streams()
    if sys.argv[1:2] == [serve.serve.name]:  # only the main thread can shut down on a signal
        sys.exit(run_command())
    # Imports create about this many objects, and collecting them takes a fifth of the startup time.
    gc.set_threshold(500_000)
    exit_status = 1
    finished = threading.Event()

    def run_in_thread() -> None:
        """Run the command, and set `exit_status` and `finished`."""
        nonlocal exit_status
        try:
            exit_status = run_command()
        except Exception:
            sys.excepthook(*sys.exc_info())
        except BaseException:  # interrupted by the main thread
            pass
        finally:
            finished.set()

    try:
        threading.Thread(target=run_in_thread, daemon=True).start()
        while not finished.wait(0.2):  # without a timeout, some platforms deliver no signals
            pass
    except KeyboardInterrupt:
        _handle_interrupt(finished, lambda: exit_status)
    gc.freeze()  # skips the garbage collection at exit
    if exit_status and sys.stdout:
        _discard_unwritten_output()
    sys.exit(exit_status)


def run_command(arguments: list[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit status."""
    try:
        cli.main(arguments, "tagrec")
    except SystemExit as system_exit:
        return system_exit.code if isinstance(system_exit.code, int) else 1
    except TagrecError as error:
        if isinstance(error, UnfinishedRunError):
            _print_partial_results(error)
        click.echo(f"Error: {error}", err=True)
        return error.exit_status
    except (MemoryError, OSError) as error:
        click.echo(f"Error: {describe_system_error(error)}", err=True)
        return 1


def _print_partial_results(error: UnfinishedRunError) -> None:
    """Print the tracebacks of unexpected errors, and the output of the models that finished."""
    for traceback_text in format_tracebacks(error.errors):
        click.echo(traceback_text, err=True)
    with suppress(TagrecError, OSError):  # Ctrl-C also ends the reader of a pipe
        if error.result.table:
            experiments.print_scores(error.result, error.config)
        elif error.result.model_paths:
            write_line("\n".join(map(str, error.result.model_paths)))


def _configure_streams() -> None:
    """Replace a closed standard error with the null device, and buffer standard output."""
    if sys.stderr is None:  # libraries would write their messages to standard output
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, the rest of a partial write is lost. A buffered stream writes it,
        # or raises an error.
        sys.stdout = os.fdopen(
            sys.stdout.fileno(), "w", buffering=1, encoding=sys.stdout.encoding, closefd=False
        )


def _discard_unwritten_output() -> None:
    """Discard output that cannot be flushed, or Python would report the error again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _handle_interrupt(finished: threading.Event, get_exit_status: Callable[[], int]) -> NoReturn:
    """Interrupt the command, wait for `finished`, and exit the process.

    A run may take as long as it needs to write its finished models, until a second Ctrl-C.
    """
    try:
        click.echo(err=True)  # ends the line with the terminal's ^C
        if threads := sys.modules.get("tagrec_cli.support.threads"):
            threads.interrupt_all()
        while not finished.wait(SHUTDOWN_TIMEOUT_SECONDS):
            if not (threads and threads.is_interrupt_handled.is_set()):
                break
        if get_exit_status() != INTERRUPTED_EXIT_STATUS:  # else the command has reported it
            click.echo(
                "Interrupted. Finished jobs are kept: run the same command again to resume.",
                err=True,
            )
    finally:
        os._exit(INTERRUPTED_EXIT_STATUS)  # files are written atomically, so no cleanup is needed
