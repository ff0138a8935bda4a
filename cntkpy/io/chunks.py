"""Corpora that load a chunk at a time, and keep only the chunks that the timeline is near."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntkpy._runtime.samples import Samples
from cntkpy.io.columns import Column, SampleShelf
from cntkpy.io.corpus import Corpus, DataWarning, ErrorBudget, ReadOptions
from cntkpy.io.prefetch import Task
from cntkpy.io.streams import StreamInformation


class Chunk(NamedTuple):
    """A loaded chunk.

    Attributes:
        columns: One for each stream.
        faults: Why some sequences have no samples; each is charged to the error budget, once.
        note: A warning. Only the first of a corpus is shown.
    """

    columns: Sequence[Column]
    faults: Sequence[str] = ()
    note: str = ""


class ChunkedCorpus(Corpus):
    """A corpus whose format only has to implement `load`.

    `stored` describes the columns, if they differ from the streams because a subclass's `read` reworks them.
    With `keep_all`, no chunk is loaded twice.
    """

    def __init__(
        self,
        name: str,
        streams: list[StreamInformation],
        sizes: np.ndarray,
        chunk_starts: Any,
        options: ReadOptions,
        *,
        stored: list[StreamInformation] | None = None,
        errors: ErrorBudget | None = None,
        keep_all: bool = False,
    ) -> None:
        super().__init__(name, streams, sizes, chunk_starts)
        self.errors = errors or options.errors
        self.may_drop = self.errors.allowed > 0
        self._shelf = SampleShelf(self.chunk_starts[:-1], np.diff(self.chunk_starts), stored or streams)
        self._prefetch = options.prefetch and len(self.chunk_starts) > 2
        self._keep_all = keep_all
        self._loading: dict[int, Task[Chunk]] = {}
        self._charged: set[int] = set()
        self._noted = False
        self._last_pieces = np.empty(0, np.int64)

    def load(self, chunk: int) -> Chunk:
        """Read a chunk. This runs on any thread, several at once, so it must change nothing and warn of nothing."""
        raise NotImplementedError

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        if spans is not None:
            self._last_pieces = sequences
        return self._shelf.read(sequences, spans, self._fetch)

    def retain(self, chunks: np.ndarray) -> None:
        wanted = chunks.tolist()
        if not self._keep_all:
            # A long sequence that is read in pieces can outlast its window.
            kept = {*wanted, *self.chunks_of(self._last_pieces).tolist()} if len(self._last_pieces) else set(wanted)
            for chunk in self._shelf.chunks.keys() - kept:
                self._shelf.drop(chunk)
            for chunk in self._loading.keys() - kept:
                del self._loading[chunk]
        if self._prefetch:
            # A strong reference would be a cycle, and keep the chunks of an abandoned source loading.
            corpus = weakref.proxy(self)
            for chunk in wanted:
                if chunk not in self._shelf.chunks and chunk not in self._loading:
                    self._loading[chunk] = Task(type(self).load, corpus, chunk)

    def _fetch(self, number: int) -> None:
        task = self._loading.pop(number, None)
        chunk = self.load(number) if task is None else task.result()
        if chunk.faults and number not in self._charged:
            self.errors.spend(list(chunk.faults))
            self._charged.add(number)
        if chunk.note and not self._noted:
            self._noted = True
            warnings.warn(chunk.note, DataWarning, stacklevel=2)
        self._shelf.put(number, chunk.columns)
