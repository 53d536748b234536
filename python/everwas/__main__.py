"""The `everwas` command."""

import signal
import sys

from everwas import _everwas


def main() -> None:
    # Python's handler would wait for the command to return. The command has its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_everwas.command(["everwas", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
