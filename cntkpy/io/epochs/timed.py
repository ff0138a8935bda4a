"""The reader interface over a corpus: an epoch is a stretch of its timeline."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy._runtime.values import Value
from cntkpy.io.batcher import LEAST_CHUNKS_EACH, Batch, Batcher, checked_request
from cntkpy.io.corpus import UNLIMITED, Deserializer, ErrorBudget, ReadOptions, whole_number
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE, DataReaderBase, Inputs, Records
from cntkpy.io.epochs.layout import MBLayout, Placement
from cntkpy.io.joins import open_corpus
from cntkpy.io.streams import StreamInformation
from cntkpy.io.timeline import Timeline
from cntkpy.io.walk import Shuffling, share_of


def shuffling_of(config: Config, window: int = UNLIMITED, in_samples: bool = True) -> Shuffling | None:
    """`window` is the reader's default, and `in_samples` the default unit of a window that the config gives."""
    randomize = config.get("randomize", True)
    word = str(randomize).lower()
    if word.isdecimal() and word not in ("0", "1"):
        window, in_samples = randomize.as_int(), True
    elif word == "none" or (word != "auto" and not randomize.as_bool()):
        return None
    if str(config.get("action", "")).lower() == "write":
        return None
    if str(config.get("randomizationWindow", "auto")).lower() != "auto":
        window = config["randomizationWindow"].as_int(0)
        in_samples = config.get("sampleBasedRandomizationWindow", in_samples).as_bool()
    return Shuffling(window, in_samples) if window else None


def _no_samples(info: StreamInformation) -> Samples:
    shape, lengths = info.sample_shape, np.zeros(0, np.int64)
    if not info.is_sparse:
        return Samples(np.zeros((0, *shape), info.dtype), shape, lengths)
    return Samples(
        SparseRows(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, info.dtype), info.dim), shape, lengths
    )


class TimedReader(DataReaderBase):
    """With `together`, workers pass the same samples and keep their own, instead of each filling a share.

    When a legacy reader truncates without a ``truncationLength``, the minibatch size is that length, and there is a
    lane for each parallel sequence asked for.
    """

    def __init__(
        self,
        config: Config,
        deserializers: Sequence[Deserializer],
        shuffling: Shuffling | None,
        *,
        together: bool = False,
        frame_mode: bool = False,
    ) -> None:
        super().__init__(config)
        writes = str(config.get("action", "")).lower() == "write"
        self.frame_mode = config.get("frameMode", frame_mode).as_bool() and not writes
        self._truncation = config.get("truncationLength", 0).as_int(0)
        can_truncate = self._truncation > 0 or self.is_legacy_reader()
        self.truncates = config.get("truncated", False).as_bool() and can_truncate and not writes
        if self.frame_mode and self.truncates:
            raise config.error("frameMode and truncated exclude each other; set frameMode = false")
        self.seed = config.get("randomizationSeed", 0).as_int(0)
        options = ReadOptions(
            dtype=np.dtype(config.get("precision", "float").as_choice("float", "double").replace("float", "float32")),
            errors=ErrorBudget(config.get("maxErrors", 0).as_int(0)),
            seed=self.seed,
            frame_mode=self.frame_mode,
            joined=writes and config.get("writeSequenceKey", False).as_bool(),
            prefetch=config.get("prefetch", True).as_bool(),
        )
        self.corpus = open_corpus(deserializers, options)
        self._shuffling, self._together = shuffling, together
        self.fills_up = (
            self.is_legacy_reader() and config.get("minibatchMode", "partial").as_choice("partial", "full") == "full"
        )
        self._batcher: Batcher | None = None
        self._built_for = -1, -1
        self._size, self._workers, self._rank, self._steps = 0, 1, 0, 0
        self._layout: MBLayout | None = None

    @property
    def batcher(self) -> Batcher:
        if self._batcher is None:
            raise RuntimeError("call start_minibatch_loop first")
        return self._batcher

    @property
    def layout(self) -> MBLayout:
        if self._layout is None:
            raise RuntimeError("there is no minibatch; call get_minibatch first")
        return self._layout

    def stream_infos(self) -> list[StreamInformation]:
        return list(self.corpus.streams)

    def is_legacy_reader(self) -> bool:
        return False

    def supports_distributed_mb_read(self) -> bool:
        return True

    def shares_evenly(self, workers: int) -> bool:
        """Shuffled data is shared out by chunk, so a small corpus would leave some workers with little or none."""
        return self._shuffling is None or len(self.corpus.chunk_starts) > LEAST_CHUNKS_EACH * workers

    def start_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        self.start_distributed_minibatch_loop(mb_size, epoch, 0, 1, requested_epoch_samples, streams)

    def start_distributed_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        subset_num: int,
        num_subsets: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        request = checked_request(mb_size, num_subsets, subset_num)
        epoch, samples = (
            whole_number("epoch", epoch),
            whole_number("requested_epoch_samples", requested_epoch_samples, 1),
        )
        self._size, self._workers, self._rank = request
        self._steps = (self._truncation or self._size) if self.truncates else 0
        if (self.seed, self._steps) != self._built_for:
            timeline = Timeline(self.corpus, self._shuffling and self._shuffling._replace(seed=self.seed))
            self._sweep_size = timeline.sweep_size
            self._batcher = Batcher(timeline, self._steps, cross_sweeps=self.fills_up, together=self._together)
            self._built_for = self.seed, self._steps
        if samples == REQUEST_DATA_SIZE:
            samples = self._sweep_size
        if self.fills_up:
            samples += -samples % self._size
        if (epoch + 1) * samples > UNLIMITED:
            raise ValueError(f"epoch {epoch} of {samples} samples ends past the last position, {UNLIMITED}")
        self.batcher.seek(epoch * samples)
        self.batcher.timeline.limit, self._layout = (epoch + 1) * samples, None

    def _total_size(self) -> int:
        return (
            self._size * self.requested_num_parallel_sequences if self._steps and not self._truncation else self._size
        )

    def _next(self) -> Batch | None:
        return self.batcher.next(self._total_size(), self._workers, self._rank)

    def _placement(self, batch: Batch) -> Placement | None:
        """Where the sequences lie in all streams, or None to pack each stream by its own lengths."""
        pieces = batch[3]
        if pieces is None:
            return None
        begins = pieces.times - pieces.spans[:, 0]
        lanes = share_of(max(self._total_size() // self._steps, 1), self._workers, self._rank)
        return Placement(pieces.lanes, begins, begins + pieces.sizes, lanes, self._steps)

    def get_minibatch(self, inputs: Inputs) -> bool:
        for info in self.corpus.streams:
            if target := inputs.get(info.name):
                if target.sample_shape is not None and prod(target.sample_shape) != info.dim:
                    raise ValueError(
                        f"stream {info.name!r} has {info.dim} values a sample, not shape {target.sample_shape}"
                    )
                if target.dtype is not None and target.dtype != info.dtype:
                    raise TypeError(f"stream {info.name!r} is {info.dtype}, not {target.dtype}; set precision")
        batch = self._next()
        if batch is None:
            return False
        self._last, placement, layouts = batch, self._placement(batch), []
        for info, samples in zip(self.corpus.streams, batch[0] or map(_no_samples, self.corpus.streams), strict=True):
            layouts.append(MBLayout(samples.lengths, batch[1], placement))
            if target := inputs.get(info.name):
                target.fill(Value.from_samples(samples), layouts[-1])
        self._layout = layouts[0]
        return True

    def get_current_sample_position(self) -> int:
        return self.batcher.timeline.position if self._batcher else 0

    def get_num_parallel_sequences_for_fixing_bptt_mode(self) -> int:
        return self.requested_num_parallel_sequences if self._layout is None else self._layout.num_parallel_sequences

    def copy_mb_layout_to(self, layout: MBLayout) -> None:
        layout.copy_from(self.layout)

    def data_end(self) -> bool:
        if not self.is_legacy_reader() or not self.truncates:
            return self.is_legacy_reader()
        return any(each.lane == 0 and each.end <= self._steps for each in self.layout.sequences)

    def get_data(
        self, section_name: str, num_records: int, data: np.ndarray | None = None, record_start: int = 0
    ) -> Records:
        names = [info.name for info in self.corpus.streams]
        if section_name not in names:
            return super().get_data(section_name, num_records, data, record_start)
        number, total = names.index(section_name), len(self.corpus.sizes)
        start = min(whole_number("record_start", record_start), total)
        sequences = np.arange(start, min(start + whole_number("num_records", num_records), total))
        if len(sequences):
            self.corpus.retain(self.corpus.chunks_of(sequences))
            rows = self.corpus.read(sequences, None, start)[number].dense()
        else:
            rows = _no_samples(self.corpus.streams[number]).dense()
        if data is not None:
            if data.dtype != rows.dtype or data.size < rows.size or not data.flags.c_contiguous:
                raise ValueError(f"the buffer must be a contiguous {rows.dtype} array of at least {rows.size} values")
            data.reshape(-1)[: rows.size] = rows.reshape(-1)
            rows = data.reshape(-1)[: rows.size].reshape(rows.shape)
        return Records(rows, rows.nbytes, start + len(sequences) < total)
