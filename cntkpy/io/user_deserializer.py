"""Deserializers that users write. They have no index, so they are shuffled a window of chunks at a time."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cntkpy._core.shuffle import permutation
from cntkpy._runtime.samples import Samples
from cntkpy.io.columns import Column, SampleShelf, columns_of
from cntkpy.io.corpus import Corpus, DataError, ReadOptions, whole_number
from cntkpy.io.prefetch import Task
from cntkpy.io.streams import StreamDefs, StreamInformation, check_streams
from cntkpy.io.walk import NO_SEQUENCES, POSITION, Block, Shuffling, Walk

# A sequence's number is its place in its chunk, below these bits, under the key sweep x chunks + chunk.
MEMBER_BITS = 31
MAX_CHUNKS = 1 << 24


class UserDeserializer:
    """The base of a deserializer for a format of your own. `MinibatchSource` adds order, limits and checkpoints.

    Implement `stream_infos`, `num_chunks` and `get_chunk`. It cannot be joined with other deserializers.

    >>> class Squares(C.io.UserDeserializer):
    ...     def stream_infos(self):
    ...         return [C.io.StreamInformation("x", 0, "dense", np.float32, (1,))]
    ...     def num_chunks(self):
    ...         return 10
    ...     def get_chunk(self, chunk_id):
    ...         return {"x": np.arange(2 * chunk_id, 2 * chunk_id + 2).reshape(2, 1) ** 2}
    >>> source = C.io.MinibatchSource(Squares(), randomize=False)
    >>> source.next_minibatch(5)[source["x"]].asarray().ravel().tolist()
    [0.0, 1.0, 4.0, 9.0, 16.0]
    """

    streams: StreamDefs

    def stream_infos(self) -> list[StreamInformation]:
        """A description of each stream."""
        raise NotImplementedError(f"{type(self).__name__} must implement stream_infos")

    def num_chunks(self) -> int:
        """The number of chunks."""
        raise NotImplementedError(f"{type(self).__name__} must implement num_chunks")

    def get_chunk(self, chunk_id: int) -> Mapping[str, Any]:
        """For each stream's name, an array or CSR matrix of samples, or a list of those for sequences.

        It is called in every sweep, one call at a time but perhaps on a background thread. The data is copied.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement get_chunk")


class _Loaded(NamedTuple):
    columns: list[Column]
    sizes: np.ndarray


class UserCorpus(Corpus):
    """Knows only the chunks that are loaded, so it has no `sizes` or `chunk_starts`; only `TumblingWalk` walks it."""

    def __init__(self, deserializer: UserDeserializer, options: ReadOptions) -> None:
        self.name = type(deserializer).__name__
        self.streams = list(deserializer.stream_infos())
        check_streams(self.streams)
        for stream in self.streams:
            if stream.dtype not in (np.float32, np.float64):
                raise ValueError(f"{self.name}: stream {stream.name!r} must be float32 or float64, not {stream.dtype}")
        self.chunk_count = whole_number(f"{self.name}.num_chunks()", deserializer.num_chunks(), 1)
        if self.chunk_count > MAX_CHUNKS:
            raise ValueError(f"{self.name}: there can be at most {MAX_CHUNKS} chunks, not {self.chunk_count}")
        with suppress(AttributeError):
            deserializer.streams = StreamDefs({stream.name: stream for stream in self.streams})
        self.options = options
        self._deserializer = deserializer
        self._loaded: dict[int, _Loaded] = {}
        self._shelf: SampleShelf | None = None
        self._last_pieces = NO_SEQUENCES
        self.background: Task[Any] | None = None

    def load(self, key: int) -> _Loaded:
        chunk = key % self.chunk_count
        data = self._deserializer.get_chunk(chunk)
        try:
            columns, sizes = columns_of(data, self.streams, copy=True)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name}, chunk {chunk}: {error}") from None
        if self.options.frame_mode and sizes.max(initial=0) > 1:
            raise DataError(f"{self.name}, chunk {chunk}: frame_mode needs sequences of one sample, not {sizes.max()}")
        return _Loaded(columns, sizes)

    def wait(self) -> None:
        """Let the background finish, so that the user's code never runs twice at once."""
        if self.background is not None:
            with suppress(Exception):
                self.background.result()

    def hold(self, chunks: dict[int, _Loaded]) -> None:
        self._loaded |= chunks
        self._shelf = None

    def _chunk(self, key: int) -> _Loaded:
        if key not in self._loaded:
            self.wait()
            self.hold({key: self.load(key)})
        return self._loaded[key]

    def size_of(self, sequence: int) -> int:
        key, member = divmod(sequence, 1 << MEMBER_BITS)
        return self._chunk(key).sizes.item(member)

    def sizes_of(self, sequences: np.ndarray) -> np.ndarray:
        return np.array([self.size_of(sequence) for sequence in sequences.tolist()], np.int64)

    def retain(self, chunks: np.ndarray) -> None:
        kept = {*chunks.tolist(), *(self._last_pieces >> MEMBER_BITS).tolist()}
        self._loaded = {key: chunk for key, chunk in self._loaded.items() if key in kept}
        self._shelf = None

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        if spans is not None:
            self._last_pieces = sequences
            for key in (sequences >> MEMBER_BITS).tolist():
                self._chunk(key)
        if self._shelf is None:
            keys = sorted(self._loaded)
            counts = [len(self._loaded[key].sizes) for key in keys]
            self._shelf = SampleShelf([key << MEMBER_BITS for key in keys], counts, self.streams)
            for number, key in enumerate(keys):
                self._shelf.put(number, self._loaded[key].columns)
        return self._shelf.read(sequences, spans)


class _Start(NamedTuple):
    """All that decides a block."""

    position: int
    sweep: int
    place: int  # in the sweep's order of chunks
    room: int  # what is left of the window, which runs on across the end of a sweep
    earlier: int  # the sequences before it in its sweep
    workers: int = 1
    rank: int = 0


class _Window(Block):
    """The chunks of one window that lie in one sweep. Unshuffled, a window is one chunk, read by every worker."""

    def __init__(self, corpus: UserCorpus, shuffling: Shuffling | None, order: Any, start: _Start) -> None:
        self.start = start
        self.chunks: dict[int, _Loaded] = {}
        places = range(start.place + (start.rank - start.place) % start.workers, len(order), start.workers)
        room, place = start.room, start.place
        for place in places:
            key = start.sweep * len(order) + int(order[place])
            self.chunks[key] = corpus.load(key)
            room -= int(self.chunks[key].sizes.sum()) if shuffling and shuffling.in_samples else 1
            if room <= 0:
                break
        numbers = [np.arange(len(chunk.sizes)) + (key << MEMBER_BITS) for key, chunk in self.chunks.items()]
        sequences = np.concatenate([NO_SEQUENCES, *numbers])
        sizes = np.concatenate([NO_SEQUENCES, *(chunk.sizes for chunk in self.chunks.values())])
        if shuffling:
            mixed = permutation(len(sequences), shuffling.seed + start.sweep + start.place, fisher_yates=True)
            sequences, sizes = sequences[mixed], sizes[mixed]
        ends_sweep = not places or place == places[-1]
        # A worker that loads only its own chunks takes the others to be as far as it is.
        super().__init__(start.position, sequences, sizes, ends_sweep, start.workers)
        room = room if room > 0 else shuffling.window if shuffling else 1
        if not ends_sweep:
            self.next = _Start(self.end, start.sweep, place + 1, room, start.earlier + self.count)
        elif start.earlier + self.count:
            self.next = _Start(self.end, start.sweep + 1, 0, room, 0)
        else:
            raise DataError(f"{corpus.name}: in a whole sweep, no chunk had a sequence")

    def owned(self, workers: int, rank: int) -> np.ndarray:
        turns = np.arange(self.count) + self.start.earlier % workers
        return (turns % workers == rank) | (self.start.workers > 1)


class TumblingWalk(Walk):
    """CNTK's order for a user's deserializer: windows do not overlap, and each is shuffled as a whole."""

    corpus: UserCorpus

    def __init__(self, corpus: UserCorpus, shuffling: Shuffling | None, max_samples: int, max_sweeps: int) -> None:
        super().__init__(corpus, shuffling, corpus.chunk_count)
        self._max_samples, self._max_sweeps = max_samples, max_sweeps
        self._worker = 1, 0
        self._order: tuple[int, Any] = -1, None
        self._coming: _Start | None = None
        self._first = _Start(0, 0, 0, shuffling.window if shuffling else 1, 0)
        self.go_to({POSITION: 0})

    def _chunk_order(self, sweep: int) -> Any:
        if self.shuffling is None:
            return range(self.chunk_count)
        if self._order[0] != sweep:
            self._order = sweep, permutation(self.chunk_count, self.shuffling.seed + sweep)
        return self._order[1]

    def _for_worker(self, start: _Start) -> _Start:
        return start._replace(workers=self._worker[0], rank=self._worker[1]) if self.shuffling else start

    def _enter(self, start: _Start) -> _Window:
        corpus = self.corpus
        if start == self._coming and corpus.background is not None:
            window = corpus.background.result()
        else:
            corpus.wait()
            window = _Window(corpus, self.shuffling, self._chunk_order(start.sweep), start)
        self._coming, corpus.background = self._for_worker(window.next), None
        self.limit = self._max_samples - start.rank
        if window.next.sweep >= self._max_sweeps:
            self.limit = window.end
        if corpus.options.prefetch and window.end < self.limit:
            corpus.background = Task(
                _Window, corpus, self.shuffling, self._chunk_order(window.next.sweep), self._coming
            )
        return window

    def _after(self, block: Block) -> Block:
        if block.following is None:
            block.following = self._enter(self._for_worker(block.next if isinstance(block, _Window) else self._first))
        assert isinstance(block.following, _Window)
        self.corpus.hold(block.following.chunks)
        return block.following

    def exceeds(self, samples: int) -> bool:
        return self._max_sweeps > samples and super().exceeds(samples)

    def snapshot(self) -> dict[str, Any]:
        block = self.cursor[0]
        return super().snapshot() | ({"window": list(block.start)} if isinstance(block, _Window) else {})

    def go_to(self, place: Mapping[str, Any]) -> None:
        position = whole_number(POSITION, place[POSITION])
        block = Block(0, NO_SEQUENCES, NO_SEQUENCES, False)
        self.limit = self._max_samples
        if "window" in place:
            start = _Start(*(whole_number("an entry of the checkpoint's window", each) for each in place["window"]))
            if start.place >= self.chunk_count or start.rank >= start.workers or start.position > position:
                raise ValueError(f"the checkpoint is of other data than the chunks of {self.corpus.name}")
            self._worker = start.workers, start.rank
            block = self._enter(start)
            self.corpus.hold(block.chunks)
        self.cursor = block, 0
        while block.end < min(position, self.limit):
            self.corpus.retain(NO_SEQUENCES)
            self.cursor = (block := self._after(block)), 0
        self._settle(min(position, block.end))

    def become(self, workers: int, rank: int) -> None:
        self._worker = workers, rank

    def nearby_chunks(self, workers: int, rank: int) -> tuple[np.ndarray, float]:
        block, place = self.cursor
        if self._has_no_chunk(workers, rank):
            return NO_SEQUENCES, 0
        if place == block.count:
            block = self._after(block)
        assert isinstance(block, _Window)
        return np.array(list(block.chunks), np.int64), block.end
