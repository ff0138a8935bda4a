"""Convert between CNTK's text and binary formats, or from a delimited table to either.

OUT is written as CBF if its name ends in .cbf or .bin, and as CTF if it ends in .ctf or .txt. Every value keeps its
bits. A fault in IN stops the conversion and leaves OUT as it was.

Examples:
  cntkpy data convert train.ctf train.cbf --dim labels=10
  cntkpy data convert train.cbf train.ctf
  cntkpy data convert iris.csv iris.ctf --numbers features=0-3 --classes labels=species
"""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack

from cntkpy._formats.atomic import replacing
from cntkpy.cli.data.contents import Contents, Piece, stream
from cntkpy.cli.data.options import add_reading_options, count, open_contents, pair
from cntkpy.cli.data.report import Tally
from cntkpy.cli.data.writing import write_binary, write_text
from cntkpy.cli.listing import counted, printable
from cntkpy.io.corpus import DEFAULT_CHUNK_BYTES, DataError
from cntkpy.io.streams import StreamInformation, check_streams

SUFFIXES = {".cbf": "cbf", ".bin": "cbf", ".ctf": "ctf", ".txt": "ctf"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="IN")
    add("out", metavar="OUT")
    add("--to", choices=["ctf", "cbf"], help="the format of OUT, whatever its name")
    add("--rename", type=pair, action="append", default=[], metavar="STREAM=NAME", help="a stream's name in OUT")
    add("--chunk-size", type=count, metavar="BYTES", help="of CBF's chunks, the units of shuffling (default: 32 MiB)")
    add_reading_options(parser)


def _renamed(contents: Contents, names: dict[str, str]) -> list[StreamInformation]:
    contents.check_names("--rename", names, [each.name for each in contents.streams])
    streams = [stream(names.get(x.name, x.name), x.is_sparse, x.dim, x.dtype) for x in contents.streams]
    check_streams(streams)
    for each in streams:
        if each.name.encode(errors="replace").decode() != each.name:
            raise ValueError(f"{contents.path}: the name {each.name!r} is not UTF-8; save the file as UTF-8")
    return streams


def _sound_pieces(contents: Contents, tally: Tally) -> Iterator[Piece]:
    for piece in contents.pieces():
        if piece.faults:
            raise DataError(
                f"{printable(piece.faults[0])} (nothing was written; `cntkpy data check` lists every fault)"
            )
        tally.add(piece)
        yield piece


def _refuse_overwriting(outputs: list[str], inputs: list[str]) -> None:
    for path in filter(os.path.exists, outputs):
        if any(os.path.samefile(path, source) for source in inputs):
            raise ValueError(f"{path} is read by this conversion; give OUT another name")


def run(options: argparse.Namespace) -> None:
    kind = options.to or SUFFIXES.get(os.path.splitext(options.out)[1].lower())
    if kind is None:
        raise ValueError(
            f"the name {options.out} does not say which format to write; end it in .ctf or .cbf, or use --to"
        )
    if options.chunk_size is not None and (kind != "cbf" or options.chunk_size == 0):
        raise ValueError("--chunk-size is for CBF, and at least 1")
    contents = open_contents(options.file, options)
    streams = _renamed(contents, dict(options.rename))
    lists = {f"{options.out}.{name.replace(os.sep, '_')}.txt": labels for name, labels in contents.class_lists.items()}
    _refuse_overwriting([options.out, *lists], [options.file, *dict(options.class_list).values()])
    tally = Tally(streams)
    pieces = _sound_pieces(contents, tally)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Leaving by an exception removes the drafts.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
        for path, labels in lists.items():
            stack.enter_context(replacing(path)).write("\n".join([*labels, ""]).encode(errors="surrogateescape"))
        if kind == "cbf":
            write_binary(options.out, streams, pieces, options.chunk_size or DEFAULT_CHUNK_BYTES)
        else:
            write_text(options.out, streams, pieces, *contents.text_layout())
    print(
        tally.table(f"Wrote {printable(options.out)}: {kind.upper()}, {counted(tally.sequences, 'sequence')}"), end=""
    )
    listed = [f"Wrote their list to {path}; --class-list numbers another table's labels alike." for path in lists]
    for note in [*contents.notes, *contents.losses, *listed]:
        print(printable(note))
