"""Subcommands: each is a module with a docstring, `add_arguments`, and `run` unless it has subcommands of its own."""

import argparse
import shutil
from collections.abc import Mapping
from textwrap import fill
from types import ModuleType


class Version(argparse.Action):
    """Looks the version up only when it is asked for, since that takes longer than some commands."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print("cntkpy", version("cntkpy"))
        parser.exit()


def _wrapped(text: str) -> str:
    """Fills the paragraphs to the terminal's width, except the examples."""
    width = min(shutil.get_terminal_size().columns, 120) - 2
    return "\n\n".join(part if part.startswith("Example") else fill(part, width) for part in text.split("\n\n"))


def add_commands(parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType]) -> None:
    def explain(options: argparse.Namespace) -> int:
        parser.print_help()
        return 2

    parser.set_defaults(run=explain)
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, module in modules.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=_wrapped(text),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=getattr(module, "run", None))
        module.add_arguments(command)
