"""The entry point. It imports next to nothing before it has a handler for Ctrl-C, which would print a traceback."""

import os
import signal


def _stop(*_: object) -> None:
    try:
        os.write(2, b"\nStopped.\n")
    finally:
        os._exit(130)


def main() -> None:
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    from appliance.cli.main import main as command_line

    command_line()


if __name__ == "__main__":
    main()
