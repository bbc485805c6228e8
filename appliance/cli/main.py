"""The entry point. Expected errors become one message here; bugs keep their traceback."""

import io
import signal
import sys
from typing import Any, NoReturn

import click

from appliance import __version__
from appliance.cli import board_commands, check_commands, rig_commands, run_commands, store_commands, suite_commands
from appliance.cli.output import say
from appliance.core.errors import ApplianceError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A service manager's stop is handled as Ctrl-C is.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # a model's text may not fit the terminal's encoding
        try:
            return super().invoke(ctx)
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
        for module in (run_commands, suite_commands, board_commands, store_commands, check_commands, rig_commands)
        for command in module.COMMANDS
    ],
)
@click.version_option(__version__, prog_name="appliance")
def main() -> None:
    """Find out which GGUF file to run, and whether to believe the answer.

    Start with: appliance demo
    """
