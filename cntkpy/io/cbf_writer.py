"""Writes CNTK's binary format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cntkpy._formats.atomic import Draft
from cntkpy._runtime.samples import SparseRows
from cntkpy.io.cbf import CHUNK_ENTRY, HEADER, MAGIC, PREFIX, STREAM_HEAD, STREAM_TAIL, TRAILER, TYPES, VERSION
from cntkpy.io.columns import Column, columns_of
from cntkpy.io.corpus import DEFAULT_CHUNK_BYTES, offsets_of, whole_number
from cntkpy.io.streams import StreamInformation, check_streams

MAX_CHUNK_BYTES = 2**33  # then no count can overflow its 32 bits


class _Words(NamedTuple):
    """Sequences as the file's 32-bit words, and where each starts."""

    words: np.ndarray
    starts: np.ndarray


def _interleaved(parts: list[_Words]) -> _Words:
    """For each sequence, its words from every part in turn."""
    lengths = np.stack([np.diff(part.starts) for part in parts], axis=1)
    origins = np.repeat(np.tile(np.arange(len(parts), dtype=np.uint8), len(lengths)), lengths.ravel())
    words = np.empty(len(origins), np.uint32)
    for number, part in enumerate(parts):
        words[origins == number] = part.words.reshape(-1).view(np.uint32)[part.starts[0] : part.starts[-1]]
    return _Words(words, offsets_of(lengths.sum(axis=1)))


def _counts(numbers: np.ndarray) -> _Words:
    return _Words(numbers.astype(np.uint32), np.arange(len(numbers) + 1))


def _encoded(column: Column, stream: StreamInformation) -> _Words:
    rows, lengths = column.rows, column.lengths()
    starts, words_in_value = offsets_of(lengths), stream.dtype.itemsize // 4
    if not isinstance(rows, SparseRows):
        return _interleaved([_counts(lengths), _Words(rows, starts * stream.dim * words_in_value)])
    entries = rows.indptr[starts]
    return _interleaved(
        [
            _counts(lengths),
            _counts(np.diff(entries)),
            _Words(rows.data, entries * words_in_value),
            _Words(rows.indices, entries),
            _Words(np.diff(rows.indptr).astype(np.uint32), starts),
        ]
    )


class CBFWriter:
    """Writes a CBF file, holding one chunk in memory. The file appears, whole, when the writer is closed.

    `streams` are `StreamInformation` entries, such as a source's `stream_infos()`. The format keeps only the total
    size of a sample's shape. A chunk is the unit of shuffling, and is closed before it outgrows `chunk_size_in_bytes`.

    >>> import pathlib, tempfile
    >>> streams = [C.io.StreamInformation("x", 0, "dense", np.float32, (2,))]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "points.cbf")
    ...     with C.io.CBFWriter(path, streams) as writer:
    ...         writer.write({"x": [np.ones((3, 2)), np.ones((1, 2))]})
    ...     C.io.MinibatchSource(C.io.CBFDeserializer(path), max_sweeps=1).next_minibatch(10)
    {x([2]): MinibatchData(data=Value([2 x 3 x 2]), samples=4, seqs=2)}
    """

    def __init__(
        self,
        filename: str | os.PathLike[str],
        streams: Iterable[StreamInformation],
        chunk_size_in_bytes: int = DEFAULT_CHUNK_BYTES,
    ) -> None:
        self._streams = list(streams)
        check_streams(self._streams)
        for stream in self._streams:
            if stream.dtype not in TYPES:
                raise ValueError(f"stream {stream.name!r}: CBF holds float32 or float64, not {stream.dtype}")
        self._chunk_bytes = min(whole_number("chunk_size_in_bytes", chunk_size_in_bytes, 1), MAX_CHUNK_BYTES)
        self._path, self._draft = filename, Draft(filename)
        self._file = self._draft.file
        self._file.write(PREFIX.pack(MAGIC, VERSION))
        self._table: list[tuple[int, int, int]] = []
        self._pending: list[list[np.ndarray]] = []  # the open chunk: runs of sequences, each as sizes and streams
        self._pending_bytes = 0

    def write(self, data: Mapping[Any, Any]) -> None:
        """Append sequences: a minibatch, or a dictionary like those of `UserDeserializer.get_chunk`."""
        self._write_columns(*columns_of(data, self._streams))

    def _write_columns(self, columns: Sequence[Column], sizes: np.ndarray) -> None:
        if self._file.closed:
            raise ValueError(f"the writer of {self._path} is closed")
        parts = [_counts(sizes), *map(_encoded, columns, self._streams, strict=True)]
        offsets = 4 * np.sum([part.starts for part in parts], axis=0)
        if np.diff(offsets).max(initial=0) > MAX_CHUNK_BYTES:
            raise ValueError(f"a sequence can have at most {MAX_CHUNK_BYTES} bytes")
        first = 0
        while first < len(sizes):
            fitting = offsets.searchsorted(offsets[first] + self._chunk_bytes - self._pending_bytes, "right") - 1
            last = max(int(fitting), first + (not self._pending))
            if last > first:
                self._pending.append([part.words[part.starts[first] : part.starts[last]] for part in parts])
                self._pending_bytes += offsets[last] - offsets[first]
            if last < len(sizes):
                self._write_chunk()
            first = last

    def _write_chunk(self) -> None:
        sizes = np.concatenate([run[0] for run in self._pending])
        try:
            self._table.append((self._file.tell(), len(sizes), int(sizes.sum())))
            for runs in zip(*self._pending, strict=True):
                self._file.writelines(run.data for run in runs)
        except BaseException:
            self._draft.discard()
            raise
        self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        """Finish the file, and put it in place of any that has its name."""
        if self._file.closed:
            return
        try:
            if not self._pending:
                raise ValueError(f"no sequence was written to {self._path}")
            self._write_chunk()
            header = [HEADER.pack(MAGIC, len(self._table), len(self._streams))]
            for stream in self._streams:
                name = stream.name.encode()
                tail = STREAM_TAIL.pack(TYPES.index(stream.dtype), stream.dim)
                header += [STREAM_HEAD.pack(stream.is_sparse, len(name)), name, tail]
            header += [np.array(self._table, CHUNK_ENTRY).tobytes(), TRAILER.pack(self._file.tell())]
            self._file.writelines(header)
            self._draft.commit()
        finally:
            self._draft.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        self._draft.discard()
