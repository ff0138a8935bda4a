"""Deserializers whose settings are a config block, whether it was written as text or built from Python arguments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cntkpy._formats.config import Config, ConfigError
from cntkpy._formats.textfile import excerpt
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy.io.corpus import Corpus, DataError, Deserializer, ReadOptions
from cntkpy.io.streams import StreamInformation

MAX_KEY_LENGTH = 1000

Opener = Callable[[Config, ReadOptions], Corpus | list[Corpus]]


@contextmanager
def data_errors() -> Iterator[None]:
    """The file parsers, which know nothing of readers, raise plain value errors."""
    try:
        yield
    except ConfigError, DataError:
        raise
    except ValueError as error:
        raise DataError(str(error)) from None


class ConfiguredDeserializer(Deserializer):
    """Without a `config`, the deserializer's own entries are the block."""

    def __init__(self, opener: Opener, config: Config | None = None, has_text_keys: bool = False) -> None:
        super().__init__()
        self._opener, self._config, self.has_text_keys = opener, config, has_text_keys

    def open(self, options: ReadOptions) -> Corpus | list[Corpus]:
        with data_errors():
            return self._opener(self._config or Config.from_dict(self, type(self).__name__), options)


def input_blocks(config: Config) -> dict[str, Config]:
    """The block of each stream in a deserializer's ``input``."""
    blocks = dict(config["input"].as_block().blocks())
    if not blocks:
        raise config["input"].error("expected a block for each stream")
    return blocks


def stream_of(name: str, config: Config, options: ReadOptions, shape: object, sparse: bool) -> StreamInformation:
    sizing = config.has_own("definesMBSize") and config.get("definesMBSize", False).as_bool()
    return StreamInformation(name, 0, "sparse" if sparse else "dense", options.dtype or np.float32, shape, sizing)


def key_array(name: str, keys: list[str]) -> np.ndarray:
    """Keys for a join. The array gives every key the room of the longest, hence the limit."""
    if len(longest := max(keys, key=len)) > MAX_KEY_LENGTH:
        raise DataError(f"{name}: the key {excerpt(longest)} is longer than the limit of {MAX_KEY_LENGTH} characters")
    return np.array(keys)


def one_hot(stream: StreamInformation, classes: np.ndarray, lengths: np.ndarray) -> Samples:
    """A sample for each of `classes` (int32), in the stream's storage."""
    count = len(classes)
    rows: np.ndarray | SparseRows
    if stream.is_sparse:
        rows = SparseRows(np.arange(count + 1), classes, np.ones(count, stream.dtype), stream.dim)
    else:
        rows = np.zeros((count, stream.dim), stream.dtype)
        rows[np.arange(count), classes] = 1
    return Samples(rows, (stream.dim,), lengths)
