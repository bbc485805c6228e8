"""The command line. Expected errors become one message here; bugs keep their traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from appliance import __version__
from appliance.cli import board_commands, machine_commands, run_commands, store_commands
from appliance.cli.output import say
from appliance.cli.streams import interruptible, prepare_streams
from appliance.core.errors import ApplianceError


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        prepare_streams()
        with _errors_as_messages():  # help, the version and completions are written outside any command
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_messages(), interruptible():
            return super().invoke(ctx)


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, click.Abort) as stop:
        _exit("\nStopped.", stop, 130)
    except ApplianceError as error:
        _exit(f"Error: {error}", error, error.exit_code)
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        _exit(f"Error: {error.strerror or error}{where}. Check the disk and the permissions.", error, 1)


def _exit(message: str, cause: BaseException, code: int) -> NoReturn:
    say("\n".join([message, *getattr(cause, "__notes__", [])]))
    raise SystemExit(code)


@click.group(
    "appliance",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        command
        for module in (run_commands, board_commands, store_commands, machine_commands)
        for command in module.COMMANDS
    ],
)
@click.version_option(__version__, prog_name="appliance")
def main() -> None:
    """Find out which GGUF file to run, and whether to believe the answer.

    Start with: appliance demo
    """
    import logging

    # The library is silent by default. This handler follows sys.stderr when a progress bar redirects it.
    assert logging.lastResort
    logging.getLogger("appliance").addHandler(logging.lastResort)
