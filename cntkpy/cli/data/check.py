"""Report a data file's streams, their counts, and every fault with its line.

FILE is in CNTK's text format (CTF) or binary format (CBF), or is a delimited table. Its streams need not be declared.
The exit status is 1 if there is a fault.

Examples:
  cntkpy data check train.ctf
  cntkpy data check train.ctf --dim words=943 --only words slots
"""

import argparse

from cntkpy.cli.data.contents import MAX_FAULTS
from cntkpy.cli.data.options import add_reading_options, open_contents
from cntkpy.cli.data.report import Tally
from cntkpy.cli.listing import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    contents = open_contents(options.file, options)
    tally, faults = Tally(contents.streams), 0
    for piece in contents.pieces():
        for fault in piece.faults[: MAX_FAULTS - faults]:
            print(printable(fault))
        faults += len(piece.faults)
        if faults > MAX_FAULTS:
            print(f"Stopped after {MAX_FAULTS:,} faults.")
            return 1
        tally.add(piece)
    if faults:
        print()
    sequences = counted(tally.sequences, "sequence") + " counted" * bool(faults)
    print(tally.table(f"{printable(contents.path)}: {contents.format}, {sequences}"))
    print(*map(printable, contents.notes), f"{counted(faults, 'fault')}." if faults else "No faults.", sep="\n")
    return int(faults > 0)
