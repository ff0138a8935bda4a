"""Subcommands: each is a module with a docstring, `add_arguments`, and `run` unless it has subcommands of its own."""

import argparse
from collections.abc import Mapping
from types import ModuleType


class Version(argparse.Action):
    """Looks the version up only when it is asked for, since that takes longer than some commands."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print("cntkpy", version("cntkpy"))
        parser.exit()


def add_commands(parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType]) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in modules.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=getattr(module, "run", None))
        module.add_arguments(command)
