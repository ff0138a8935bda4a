"""Check data files, and convert them.

Examples:
  cntkpy data check train.ctf
  cntkpy data convert train.ctf train.cbf
"""

import argparse

from cntkpy.cli.commands import add_commands
from cntkpy.cli.data import check, convert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, {"check": check, "convert": convert})
