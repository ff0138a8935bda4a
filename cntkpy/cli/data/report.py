"""Counts what the pieces of a file hold, and words it."""

from collections.abc import Sequence

import numpy as np

from cntkpy.cli.data.contents import Piece, values_of
from cntkpy.cli.listing import table
from cntkpy.io.streams import StreamInformation


class Tally:
    """Sequences with a fault in their text are not counted."""

    def __init__(self, streams: Sequence[StreamInformation]) -> None:
        self.streams = streams
        self.sequences = 0
        self._counts = np.zeros((len(streams), 3), np.int64)  # samples, longest sequence, values
        self._ranges = [(np.inf, -np.inf)] * len(streams)

    def add(self, piece: Piece) -> None:
        for number, column in enumerate(piece.columns):
            lengths, values = column.lengths(), values_of(column)
            self.sequences += int(np.count_nonzero(lengths)) if number == 0 else 0
            samples, longest, stored = self._counts[number]
            self._counts[number] = samples + lengths.sum(), lengths.max(initial=longest), stored + values.size
            if values.size:
                least, most = self._ranges[number]
                self._ranges[number] = min(least, values.min()), max(most, values.max())

    def table(self, title: str) -> str:
        rows = [
            [
                each.name,
                each.storage_format,
                str(each.dim),
                each.dtype.name,
                *(f"{count:,}" for count in counts),
                f"{least:g} to {most:g}" if least <= most else "",
            ]
            for each, counts, (least, most) in zip(self.streams, self._counts, self._ranges, strict=True)
        ]
        return table(title, ("stream", "storage", "dimension", "type", "samples", "longest", "values", "range"), rows)
