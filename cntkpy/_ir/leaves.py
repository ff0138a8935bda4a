"""Nodes without inputs."""

from collections.abc import Hashable

import numpy as np

from cntkpy._core.storage import Storage
from cntkpy._ir.nodes import Kind, Node, Primitive, Type
from cntkpy._ir.views import broadcast

FEED = Primitive("feed", Kind.LEAF, lambda key, type: type)
STATE = Primitive("state", Kind.LEAF, lambda storage: Type(storage.dtype, storage.shape))
# The value is kept as text, so that zeros of either sign differ and NaN equals itself.
LITERAL = Primitive("literal", Kind.LEAF, lambda text, dtype: Type(dtype, ()))


def feed(key: Hashable, type: Type) -> Node:
    """An array that each run is given. Feeds with equal keys are one array."""
    return FEED(key=key, type=type)


def state(storage: Storage) -> Node:
    """What the storage holds when a run starts."""
    return STATE(storage=storage)


def literal(value: float, dtype: np.dtype) -> Node:
    return LITERAL(text=repr(float(value)), dtype=dtype)


def filled(value: float, like: Type) -> Node:
    return broadcast(literal(value, like.dtype), like.shape, like.rows)


def positions(like: Node) -> Node:
    """0, 1, 2, ... for as long as the last axis of a node."""
    return state(Storage.holding(np.arange(like.shape[-1], dtype=like.dtype)))
