"""Reads CNTK's binary format (CBF). docs/data.md gives the layout."""

import os
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from cntkpy._core.cbf_scan import Damage, unpack_dense, unpack_sparse
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, SparseRows
from cntkpy.io.chunks import Chunk, ChunkedCorpus
from cntkpy.io.columns import Column, summed_duplicates
from cntkpy.io.corpus import DataError, Deserializer, ErrorBudget, ReadOptions, offsets_of
from cntkpy.io.files import DataFile
from cntkpy.io.streams import StreamConfiguration, StreamInformation, named_definitions

MAGIC = b"nib_ktnc"
VERSION = 1
PREFIX = struct.Struct("<8sI")  # magic, version
HEADER = struct.Struct("<8sII")  # magic, chunks, streams
STREAM_HEAD = struct.Struct("<BI")  # is sparse, length of the name
STREAM_TAIL = struct.Struct("<BI")  # type, dimension
TRAILER = struct.Struct("<q")  # offset of the header
CHUNK_ENTRY = np.dtype([("offset", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])
TYPES = [np.dtype(np.float32), np.dtype(np.float64)]


class CBFDeserializer(Deserializer):
    """Reads a file in CNTK's binary format, which names its own streams, shapes and types.

    All streams are delivered. `streams` only renames them: a definition's `field` is the name in the file.
    The entry "keepDataInMemory" can be set before use.

    >>> deserializer = C.io.CBFDeserializer("train.cbf", C.io.StreamDefs(x=C.io.StreamDef("features")))
    """

    def __init__(
        self, filename: str | os.PathLike[str], streams: dict[str, Any] | Iterable[StreamConfiguration] = ()
    ) -> None:
        super().__init__(file=os.fspath(filename))
        self.names = {each.get("stream_alias") or name: name for name, each in named_definitions(streams).items()}

    def open(self, options: ReadOptions) -> BinaryCorpus:
        return BinaryCorpus(self, options)


def _damaged(file: DataFile, cause: str) -> DataError:
    return DataError(f"{file.name}: the file is truncated or damaged: {cause}")


def _read_header(file: DataFile) -> tuple[list[StreamInformation], np.ndarray, int]:
    """The streams, the table of chunks, and the offset at which the chunks end."""
    prefix = file.read(0, min(PREFIX.size, file.size)).tobytes()
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise DataError(f"{file.name}: not a CBF file, or a damaged one: it starts with {prefix!r}")
    last = file.size - TRAILER.size
    if last < PREFIX.size + HEADER.size:
        raise _damaged(file, f"it has only {file.size} bytes")
    if (version := PREFIX.unpack(prefix)[1]) != VERSION:
        raise DataError(f"{file.name}: CBF version {version} is unknown; only version {VERSION} can be read")
    (start,) = TRAILER.unpack(file.read(last, TRAILER.size).data)
    if not PREFIX.size <= start <= last - HEADER.size or file.read(start, len(MAGIC)).tobytes() != MAGIC:
        raise _damaged(file, "its last bytes do not point to a header")
    header = file.read(start, last - start).tobytes()
    _, chunk_count, stream_count = HEADER.unpack_from(header)
    streams, at = [], HEADER.size
    try:
        for number in range(stream_count):
            storage, length = STREAM_HEAD.unpack_from(header, at)
            at += STREAM_HEAD.size + length
            kind, dim = STREAM_TAIL.unpack_from(header, at)
            name = header[at - length : at].decode()
            at += STREAM_TAIL.size
            if storage > 1 or kind >= len(TYPES) or not 0 < dim <= MAX_SPARSE_WIDTH:
                raise _damaged(file, f"stream {name!r} has storage {storage}, type {kind} and dimension {dim}")
            streams.append(StreamInformation(name, number, "sparse" if storage else "dense", TYPES[kind], dim))
    except struct.error, UnicodeDecodeError:
        raise _damaged(file, f"its header does not describe {stream_count} streams") from None
    if not streams or len(header) - at != chunk_count * CHUNK_ENTRY.itemsize:
        raise _damaged(file, f"its header does not hold {stream_count} streams and {chunk_count} chunks")
    return streams, np.frombuffer(header, CHUNK_ENTRY, chunk_count, at), start


class BinaryCorpus(ChunkedCorpus):
    def __init__(self, deserializer: CBFDeserializer, options: ReadOptions) -> None:
        self._file = file = DataFile(deserializer["file"])
        self._stored, table, end = _read_header(file)
        table_offsets = [*table["offset"].tolist(), end]
        if table_offsets[0] != PREFIX.size:
            raise _damaged(file, "its chunks do not start after its version number")
        self._extents, sizes = [], []
        for chunk, (start, count, samples) in enumerate(table.tolist()):
            stop = table_offsets[chunk + 1]
            if stop > end or stop - start < 4 * count * (1 + 2 * len(self._stored)) or (stop > start and not count):
                raise _damaged(file, f"chunk {chunk} cannot hold {count} sequences in bytes {start} to {stop}")
            own = file.read(start, 4 * count).view(np.uint32)
            if own.sum() != samples or not own.all():
                raise _damaged(file, f"the sizes in chunk {chunk} do not agree with its total of {samples} samples")
            if count:
                self._extents.append((start, stop))
                sizes.append(own if samples > count else np.broadcast_to(np.uint32(1), count))
        chunk_starts = offsets_of([len(own) for own in sizes])
        all_ones = table["samples"].sum() == chunk_starts[-1]
        streams = [
            StreamInformation(
                deserializer.names.get(each.name, each.name),
                each.m_id,
                each.storage_format,
                options.dtype or each.dtype,
                each.sample_shape,
            )
            for each in self._stored
        ]
        super().__init__(
            file.name,
            streams,
            np.broadcast_to(np.uint32(1), chunk_starts[-1]) if all_ones else np.concatenate(sizes),
            chunk_starts,
            options,
            errors=ErrorBudget(),
            keep_all=bool(deserializer.get("keepDataInMemory")),
        )

    def load(self, chunk: int) -> Chunk:
        (start, stop), (first, last) = self._extents[chunk], self.chunk_starts[chunk : chunk + 2].tolist()
        count = last - first
        content = self._file.read(start, stop - start)
        columns, at = [], 4 * count
        rows: np.ndarray | SparseRows
        for stored, stream in zip(self._stored, self.streams, strict=True):
            try:
                if stored.is_sparse:
                    arrays, starts, at, unsorted = unpack_sparse(content, at, count, stored.dim, stored.dtype)
                    rows = SparseRows(*arrays, stored.dim)
                    rows = (summed_duplicates(rows) if unsorted else rows).astype(stream.dtype)
                else:
                    rows, starts, at = unpack_dense(content, at, count, stored.dim, stored.dtype)
                    rows = rows.reshape(-1, stored.dim).astype(stream.dtype, copy=False)
            except Damage as damage:
                member, cause = damage.args
                place = f"sequence {first + member}, stream {stored.name!r} of dimension {stored.dim}"
                raise _damaged(self._file, f"{place}: {cause}") from None
            columns.append(Column(rows, None if starts[-1] == count else starts))
        if at != len(content):
            raise _damaged(self._file, f"the streams of chunk {chunk} end {len(content) - at} bytes before it does")
        lengths = [np.diff(column.starts) for column in columns if column.starts is not None]
        too_large = self.sizes[first:last] > (np.max(lengths, axis=0) if lengths else 1)
        if too_large.any():
            raise _damaged(self._file, f"sequence {first + too_large.argmax()} has fewer samples than its stated size")
        return Chunk(columns)
