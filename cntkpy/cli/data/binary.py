"""CBF files, a chunk at a time."""

import argparse
from collections.abc import Iterator

import numpy as np

from cntkpy.cli.data.contents import Contents, Piece, as_type, in_order, only_faults, stream, unfinite_sequences
from cntkpy.io.cbf import CBFDeserializer
from cntkpy.io.corpus import DataError, ReadOptions
from cntkpy.io.streams import check_streams


class BinaryContents(Contents):
    format = "CBF"

    def __init__(self, path: str, options: argparse.Namespace) -> None:
        super().__init__(path)
        self._corpus = CBFDeserializer(path).open(ReadOptions(prefetch=False))
        stored = self._corpus.streams
        check_streams(stored)
        names = [each.name for each in stored]
        self._numbers = [names.index(name) for name in self.chosen(names, options)]
        self._keeps_sizes = len(self._numbers) == len(stored)
        for each in map(stored.__getitem__, self._numbers):
            self.streams.append(stream(each.name, each.is_sparse, each.dim, options.precision or each.dtype))

    def pieces(self) -> Iterator[Piece]:
        return in_order(self._load, range(len(self._corpus.chunk_starts) - 1))

    def _load(self, chunk: int) -> Piece:
        first, last = self._corpus.chunk_starts[chunk : chunk + 2].tolist()
        try:
            stored = self._corpus.load(chunk).columns
        except DataError as damage:
            return only_faults([damage])
        columns = [
            as_type(stored[number], each.dtype) for number, each in zip(self._numbers, self.streams, strict=True)
        ]
        faults = sorted(
            (first + sequence, each.name, each.dtype.name)
            for column, each in zip(columns, self.streams, strict=True)
            for sequence in unfinite_sequences(column, each.dim)
        )
        # The stored sizes may be those of a stream that is left out.
        sizes = self._corpus.sizes[first:last]
        if not self._keeps_sizes:
            sizes = np.minimum(sizes, np.max([column.lengths() for column in columns], axis=0))
        texts = [
            f"{self.path}, sequence {at}, stream {name!r}: a value is no finite {kind}" for at, name, kind in faults
        ]
        return Piece(columns, sizes, texts)

    def text_layout(self) -> tuple[bool, int | None]:
        """The file stores each sequence's size but not where it came from, so this takes a pass of its own."""
        longest, is_longest, matches = 1, True, np.ones(len(self.streams), bool)
        for columns, sizes, faults in self.pieces():
            if faults:
                break
            lengths = np.array([column.lengths() for column in columns])
            longest = max(longest, int(lengths.max()))
            is_longest &= bool((lengths.max(axis=0) == sizes).all())
            matches &= (lengths == sizes).all(axis=1)
        if not is_longest and not matches.any():
            self.losses.append("The stored sizes of the sequences are those of no stream; text cannot keep them.")
        return longest > 1, None if is_longest or not matches.any() else int(matches.argmax())
