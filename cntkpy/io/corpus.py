"""What a file format must provide to be read.

A `Deserializer` is a description that users build. Each source opens it into a `Corpus` of its own: sequences numbered
in file order, with their sizes and chunks, from which minibatches are read by number. A format that loads whole chunks
into arrays extends `chunks.ChunkedCorpus`; one that decodes a sequence at a time implements `Corpus.read` itself.
Order, limits, workers, joins, frames and truncation are then the same for all.
"""

import warnings
from dataclasses import dataclass, field
from operator import index
from typing import Any

import numpy as np

from cntkpy._runtime.samples import Samples
from cntkpy.io.streams import StreamInformation

UNLIMITED = 2**63 - 1
DEFAULT_CHUNK_BYTES = 32 << 20


class DataError(RuntimeError, ValueError):
    """A data file cannot be read. The message names the file, the place and the cause.

    >>> issubclass(C.io.DataError, RuntimeError) and issubclass(C.io.DataError, ValueError)
    True
    """


class DataWarning(UserWarning):
    """Data was read, but some of it was padded or left out.

    >>> issubclass(C.io.DataWarning, UserWarning)
    True
    """


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """An argument that counts something. Scripts often write counts as floats, such as 1e6."""
    try:
        number = int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def offsets_of(lengths: Any) -> np.ndarray:
    """Where each of some consecutive runs starts, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


class ErrorBudget:
    """Counts the faults that reading may pass over."""

    def __init__(self, allowed: int = 0) -> None:
        self.allowed = min(whole_number("max_errors", allowed), UNLIMITED)
        self.spent = 0

    def spend(self, faults: list[str]) -> None:
        """Warn of these faults, or raise the first that is one too many."""
        left = self.allowed - self.spent
        if len(faults) > left:
            raise DataError(faults[left] + (f" (max_errors={self.allowed} is used up)" if self.allowed else ""))
        self.spent += len(faults)
        if faults:
            more = f", and {len(faults) - 1} more with faults" if len(faults) > 1 else ""
            warnings.warn(f"{faults[0]}; skipped it{more}", DataWarning, stacklevel=2)


@dataclass
class ReadOptions:
    """What the source tells each deserializer that it opens.

    Attributes:
        dtype: The type of the values, or None for the format's own.
        errors: Shared by all the deserializers of a source.
        seed: For whatever is random in decoding.
        prefetch: Whether background threads may load data.
        joined: Whether `Corpus.keys` will be needed.
        text_keys: Whether some deserializer of the source has keys that are not numbers.
    """

    dtype: np.dtype | None = None
    errors: ErrorBudget = field(default_factory=ErrorBudget)
    seed: int = 0
    frame_mode: bool = False
    prefetch: bool = True
    joined: bool = False
    text_keys: bool = False


class Corpus:
    """Sequences, numbered from 0 in file order.

    Attributes:
        name: What messages call it: its file.
        streams: What `read` returns, in that order.
        sizes: Each sequence's size in samples, at least 1. If all are 1, `np.broadcast_to` saves the memory.
        chunk_starts: The first sequence of each chunk, then the number of sequences (int64). No chunk is empty.
        splits_into_frames: Whether frame mode cuts the sequences into single samples; otherwise it refuses long ones.
        broadcasts: Whether a join repeats each sequence's one sample to the length of the first stream.
        may_drop: Whether `read` may return a sequence without samples, which the minibatch then leaves out.
        is_lazy: Whether `read` is slow enough for `anticipate` to be worth calling.
    """

    splits_into_frames = False
    broadcasts = False
    may_drop = False
    is_lazy = False

    def __init__(self, name: str, streams: list[StreamInformation], sizes: np.ndarray, chunk_starts: Any) -> None:
        if len(sizes) == 0:
            raise DataError(f"{name}: it holds no sequences")
        self.name = name
        self.streams = streams
        self.sizes = sizes
        self.chunk_starts = np.ascontiguousarray(chunk_starts, np.int64)

    def keys(self) -> np.ndarray:
        """Each sequence's key in a join: integers or strings."""
        return np.arange(len(self.sizes), dtype=np.uint64)

    def size_of(self, sequence: int) -> int:
        return self.sizes.item(sequence)

    def sizes_of(self, sequences: np.ndarray) -> np.ndarray:
        return self.sizes[sequences]

    def chunks_of(self, sequences: np.ndarray) -> np.ndarray:
        """The distinct chunks that hold these sequences."""
        return np.unique(self.chunk_starts.searchsorted(sequences, "right") - 1)

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        """New arrays with these sequences (int64) of each stream, `lengths` included.

        `spans` (int64, one row a sequence) asks for the steps from its first column up to its second, which may lie
        past the end; None asks for all. `position` is the minibatch's place on the timeline: randomness that is
        seeded from it repeats after a checkpoint is restored.
        """
        raise NotImplementedError

    def retain(self, chunks: np.ndarray) -> None:
        """These chunks are needed next, in this order. Others may be forgotten, yet `read` may ask for any."""

    def anticipate(self, sequences: np.ndarray, position: int) -> None:
        """The next call of `read` will probably be for these whole sequences. Only called if `is_lazy`."""


class Deserializer(dict[str, Any]):
    """A description of some data. As in CNTK, further settings are its entries: ``d["chunkSizeInBytes"] = 1024``."""

    has_text_keys = False

    def open(self, options: ReadOptions) -> Corpus | list[Corpus]:
        """Index the data. Several corpora are joined by key."""
        raise NotImplementedError
