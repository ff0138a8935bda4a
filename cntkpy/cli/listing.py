"""Users' names and aligned tables, for the terminal."""

import sys
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return (text if text.isprintable() else repr(text)).encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}" + "s" * (count != 1)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = ("  ".join(map(str.ljust, line, widths, strict=True)) for line in lines)
    return "\n".join([title, *(f"  {line}".rstrip() for line in aligned)]) + "\n"
