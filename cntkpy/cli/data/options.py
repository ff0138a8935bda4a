"""The options that say how to read a file, and the choice of its format."""

import argparse
import codecs
import os
import re

from cntkpy._runtime.samples import MAX_SPARSE_WIDTH
from cntkpy.cli.data.binary import BinaryContents
from cntkpy.cli.data.contents import Contents
from cntkpy.cli.data.table import TableContents
from cntkpy.cli.data.text import TextContents
from cntkpy.io.cbf import MAGIC
from cntkpy.io.corpus import DataError
from cntkpy.io.files import DataFile

TEXT_OPTIONS = ["pad", "defines_mb_size", "skip_sequence_ids", "text_ids"]
TABLE_OPTIONS = ["numbers", "classes", "class_list", "sequence", "header", "skip_lines", "delimiter"]
FOREIGN_OPTIONS = {
    "ctf": TABLE_OPTIONS,
    "cbf": [*TEXT_OPTIONS, *TABLE_OPTIONS, "dim"],
    "table": [*TEXT_OPTIONS, "only"],
}


def pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _dimension(text: str) -> tuple[str, int]:
    name, value = pair(text)
    if not 1 <= count(value) <= MAX_SPARSE_WIDTH:
        raise argparse.ArgumentTypeError(f"a dimension is from 1 to {MAX_SPARSE_WIDTH}, not {value}")
    return name, int(value)


def _character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n+-':
        raise argparse.ArgumentTypeError(f"expected one punctuation character, 'tab' or 'space', not {text!r}")
    return text


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="format", choices=list(FOREIGN_OPTIONS), help="the format (default: what the file looks like)")
    add("--only", nargs="+", default=[], metavar="STREAM", help="read just these streams")
    add("--dim", type=_dimension, action="append", default=[], metavar="STREAM=N", help="state a stream's dimension")
    add("--precision", choices=["float32", "float64"], help="of all values (default: float32, or the file's own)")

    add = parser.add_argument_group("CTF files").add_argument
    add("--pad", action="store_true", help="fill short dense samples with zeros, as the reader does")
    add("--defines-mb-size", metavar="STREAM", help="the stream whose length is a sequence's size")
    add("--skip-sequence-ids", action="store_true", help="read each line as a sequence")
    add("--text-ids", action="store_true", help="ids are words, as beside an HTK reader")

    columns = "COLUMNS are numbers from 0 or headings, as in 0-3,7 or 1- or x,y or last."
    add = parser.add_argument_group("tables", f"{columns}\nThe first three options can be repeated.").add_argument
    for option, value, text in (
        ("--numbers", "COLUMNS", "a dense stream (default: 'features', of all other columns)"),
        ("--classes", "COLUMN", "a sparse one-hot stream, from a column of labels"),
        (
            "--class-list",
            "FILE",
            "its labels in order, one on a line (default: whole numbers as they are, words sorted)",
        ),
    ):
        add(option, type=pair, action="append", default=[], metavar=f"STREAM={value}", help=text)
    add("--sequence", metavar="COLUMN", help="neighbouring rows that agree in this column are one sequence")
    add("--header", action="store_true", help="the first row is a header, though it has numbers")
    add("--skip-lines", type=count, default=0, metavar="N", help="pass over the first N lines")
    add("--delimiter", type=_character, metavar="C", help="(default: the first row's tab, ';', ',' or '|', or blanks)")
    add("--decimal-point", choices=".,", default=".", metavar="C", help="'.' or ','")


def _format_of(file: DataFile, options: argparse.Namespace) -> str:
    head = file.read(0, min(file.size, 1 << 16)).tobytes()
    suffix = os.path.splitext(file.name)[1].lower()
    if options.format == "cbf" or (not options.format and (head.startswith(MAGIC) or suffix == ".cbf")):
        return "cbf"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{file.name}: the file is UTF-16; save it as UTF-8")
    if b"\0" in head[:256]:
        raise DataError(f"{file.name}: neither CBF nor UTF-8 text; unpack an archive, or save a workbook as CSV")
    if options.format:
        return options.format
    if suffix in (".csv", ".tsv") or any(getattr(options, name) for name in TABLE_OPTIONS):
        return "table"
    return "ctf" if suffix == ".ctf" or re.search(rb"\|[^-+.0-9\s]|\|\S+[ \t]+[-+.0-9]", head) else "table"


def open_contents(path: str, options: argparse.Namespace) -> Contents:
    file = DataFile(path)
    kind = _format_of(file, options)
    for name in FOREIGN_OPTIONS[kind]:
        if getattr(options, name):
            form = "a table" if kind == "table" else kind.upper()
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {path}, which is read as {form}")
    if kind == "ctf":
        return TextContents(file, options)
    return (BinaryContents if kind == "cbf" else TableContents)(path, options)
