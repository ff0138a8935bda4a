"""Writing pieces as CTF or CBF. A file appears whole, or not at all."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from cntkpy._core.ctf_print import print_lines
from cntkpy._formats.atomic import replacing
from cntkpy._runtime.samples import SparseRows
from cntkpy.cli.data.contents import Piece, in_order, values_of
from cntkpy.cli.data.text import description
from cntkpy.io.cbf_writer import CBFWriter
from cntkpy.io.ctf import check_field
from cntkpy.io.streams import StreamInformation

VALUES_AT_ONCE = 1 << 19


def write_binary(path: str, streams: list[StreamInformation], pieces: Iterable[Piece], chunk_bytes: int) -> None:
    with CBFWriter(path, streams, chunk_bytes) as writer:
        for piece in pieces:
            writer._write_columns(piece.columns, piece.sizes)


def _runs(streams: list[StreamInformation], pieces: Iterable[Piece], with_ids: bool) -> Iterator[tuple[Any, ...]]:
    """Arguments of `print_lines`, for runs of sequences whose text is small."""
    first_id = 0
    for columns, sizes, _ in pieces:
        fields, work = [], np.zeros(len(sizes) + 1, np.int64)
        for each, column in zip(streams, columns, strict=True):
            starts = np.arange(len(work)) if column.starts is None else column.starts
            indptr, indices = column.rows[:2] if isinstance(column.rows, SparseRows) else (None, None)
            indptr = None if indptr is None else np.asarray(indptr, np.int64)
            fields.append((each.name.encode(), each.dim, starts, indptr, indices, values_of(column)))
            work += starts + (starts * each.dim if indptr is None else indptr[starts])
        cuts = np.unique([*work.searchsorted(np.arange(0, work[-1], VALUES_AT_ONCE)), len(sizes)]).tolist()
        for first, last in pairwise(cuts):
            yield fields, first, last, first_id + first if with_ids else -1
        first_id += len(sizes)


def write_text(
    path: str, streams: list[StreamInformation], pieces: Iterable[Piece], with_ids: bool, sizing: int | None
) -> None:
    for each in streams:
        try:
            check_field(each.name)
        except ValueError as error:
            raise ValueError(f"{error}; --rename gives it another name") from None
    comment = description(streams, sizing).encode()
    with replacing(path) as file:
        for text in in_order(lambda run: print_lines(*run), _runs(streams, pieces, with_ids)):
            if comment:
                end = (text == ord("\n")).argmax()
                file.writelines([text[:end].data, comment])
                text, comment = text[end:], b""
            file.write(text.data)
