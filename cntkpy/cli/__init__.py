"""The `cntkpy` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence

from cntkpy._mpi.job import give_up
from cntkpy.cli import convert, data, demo, inspect, run
from cntkpy.cli.commands import Version, add_commands

COMMANDS = {"convert": convert, "data": data, "demo": demo, "inspect": inspect, "run": run}
_CONFIG_HELP = """Given key=value arguments, it runs a CNTK config, as the cntk executable did:
  cntkpy configFile=digits.cntk command=train:test "train=[SGD=[maxEpochs=3]]"
"""


def _run(arguments: Sequence[str]) -> int:
    if arguments and "=" in arguments[0] and not arguments[0].startswith("-"):
        from cntkpy.cli import actions

        actions.run(arguments)
        return 0
    parser = argparse.ArgumentParser(
        prog="cntkpy",
        description="The successor of Microsoft's CNTK.",
        epilog=_CONFIG_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=Version, nargs=0, help="print the package's version and exit")
    add_commands(parser, COMMANDS)
    options = parser.parse_args(arguments)
    return options.run(options) or 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as under `| head`; Python's last flush must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        print("cntkpy:", *(str(error) or type(error).__name__).splitlines(), file=sys.stderr)
        status = 1
    if status:
        give_up()
    return status
