"""The `cntkpy` command. Each subcommand is a module with a docstring, `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from cntkpy.cli import convert, demo, inspect, run

COMMANDS = {"convert": convert, "demo": demo, "inspect": inspect, "run": run}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cntkpy", description="The successor of Microsoft's CNTK.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name, help=text.splitlines()[0], description=text, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError) as error:
        print(f"cntkpy: {error}", file=sys.stderr)
        return 1
