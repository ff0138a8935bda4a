"""How users describe streams, and how sources describe them back."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntkpy._graph.record import Record
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH

StreamDefs = Record  # the definitions of a deserializer's streams, by name


def StreamDef(
    field: str | None = None,
    shape: int | tuple[int, ...] | None = None,
    is_sparse: bool = False,
    transforms: Any = None,
    context: tuple[int, int] | None = None,
    scp: Any = None,
    mlf: Any = None,
    broadcast: bool | None = None,
    defines_mb_size: bool = False,
    max_sequence_length: int = 65535,
) -> Record:
    """Describe one stream to a deserializer.

    Args:
        field: The stream's name in the file.
        shape: The shape of a sample.
        is_sparse: Whether samples are ``index:value`` pairs.
        transforms: For images, what to apply to each.
        context: For HTK features, how many frames before and after each frame are joined to it.
        scp: For HTK features, the list of utterances.
        mlf: For HTK labels, the label file or files.
        broadcast: For HTK features, whether an utterance's one frame is repeated to the first stream's length.
        defines_mb_size: Whether minibatch sizes count this stream's samples, not those of the longest stream.
        max_sequence_length: For HTK features, the longest utterance to keep.

    >>> definition = C.io.StreamDef("x", shape=3)
    >>> definition.stream_alias, definition.dim, definition.is_sparse
    ('x', 3, False)
    """
    optional = {
        "dim": shape,
        "transforms": transforms,
        "context": context,
        "scp": scp,
        "mlf": mlf,
        "broadcast": broadcast,
    }
    return Record(
        {name: value for name, value in optional.items() if value is not None},
        stream_alias=field,
        is_sparse=is_sparse or mlf is not None,
        defines_mb_size=bool(defines_mb_size),
        max_sequence_length=max_sequence_length,
    )


@dataclass
class StreamConfiguration:
    """A named stream. Text and binary deserializers take a list of these in place of `StreamDefs`.

    >>> C.io.StreamConfiguration("features", 784, stream_alias="x").m_dim
    784
    """

    name: str
    dim: int | tuple[int, ...]
    is_sparse: bool = False
    stream_alias: str = ""
    defines_mb_size: bool = False

    m_stream_name = property(lambda self: self.name, doc="CNTK's name for `name`.")
    m_dim = property(lambda self: self.dim, doc="CNTK's name for `dim`.")
    m_is_sparse = property(lambda self: self.is_sparse, doc="CNTK's name for `is_sparse`.")
    m_stream_alias = property(lambda self: self.stream_alias, doc="CNTK's name for `stream_alias`.")
    m_defines_mb_size = property(lambda self: self.defines_mb_size, doc="CNTK's name for `defines_mb_size`.")


def named_definitions(streams: dict[str, Any] | Iterable[StreamConfiguration]) -> dict[str, Any]:
    """Either way of listing streams, as `StreamDef` entries by name."""
    if isinstance(streams, dict):
        return streams
    return {
        each.name: StreamDef(each.stream_alias, each.dim, each.is_sparse, defines_mb_size=each.defines_mb_size)
        for each in streams
    }


class StreamInformation:
    """What a source says of one of its streams, and the key of that stream in a minibatch.

    `storage_format` is "dense" or "sparse". Streams that agree in name, format, type and shape are equal, so the
    input map of one source serves another like it.

    >>> info = C.io.StreamInformation("labels", 0, "sparse", np.float32, (10,))
    >>> info.name, info.sample_shape, info.is_sparse
    ('labels', (10,), True)
    """

    def __init__(
        self,
        name: str,
        stream_id: int,
        storage_format: str,
        dtype: DTypeLike,
        shape: Any,
        defines_mb_size: bool = False,
    ) -> None:
        if storage_format not in ("dense", "sparse"):
            raise ValueError(f"stream {name!r}: storage_format must be 'dense' or 'sparse', not {storage_format!r}")
        try:
            sizes = tuple(map(index, shape if isinstance(shape, Iterable) else (shape,)))
        except TypeError:
            raise TypeError(f"stream {name!r}: its shape must be whole numbers, not {shape!r}") from None
        if min(sizes, default=1) < 1 or prod(sizes) > MAX_SPARSE_WIDTH:
            raise ValueError(f"stream {name!r}: a sample must have 1 to {MAX_SPARSE_WIDTH} values, not shape {shape}")
        self.name = self.m_name = name
        self.m_id = stream_id
        self.storage_format = storage_format
        self.is_sparse = storage_format == "sparse"
        self.dtype = np.dtype(dtype)
        self.sample_shape = sizes
        self.m_defines_mb_size = defines_mb_size

    @property
    def dim(self) -> int:
        """The number of values in a sample."""
        return prod(self.sample_shape)

    # CNTK's numbers for formats and types.
    m_storage_format = property(lambda self: int(self.is_sparse), doc="0 for dense, 1 for sparse.")
    m_element_type = property(lambda self: 2 if self.dtype == np.float64 else 1, doc="1 for float32, 2 for float64.")
    m_sample_layout = property(lambda self: self.sample_shape, doc="CNTK's name for `sample_shape`.")
    m_is_binary = False

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.storage_format, self.dtype, self.sample_shape

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StreamInformation) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        """Its name and shape."""
        return f"{self.name}([{' x '.join(map(str, self.sample_shape))}])"

    as_string = __repr__


def check_streams(streams: list[StreamInformation]) -> None:
    """Refuse a set of streams that no source can have."""
    names = [stream.name for stream in streams]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"a source needs one or more streams with different names, not {names}")
    sizing = [stream.name for stream in streams if stream.m_defines_mb_size]
    if len(sizing) > 1:
        raise ValueError(f"only one stream can have defines_mb_size, not {sizing}")
