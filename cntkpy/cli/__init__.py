"""The `cntkpy` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from cntkpy.cli import convert, data, demo, inspect, run
from cntkpy.cli.commands import add_commands

COMMANDS = {"convert": convert, "data": data, "demo": demo, "inspect": inspect, "run": run}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cntkpy", description="The successor of Microsoft's CNTK.")
    add_commands(parser, COMMANDS)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError) as error:
        print(f"cntkpy: {error}", file=sys.stderr)
        return 1
