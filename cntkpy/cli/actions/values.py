"""Kinds of value that several blocks have."""

import math
from collections.abc import Callable
from typing import Any

from cntkpy._formats.config import Config, Value
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE

MAX_EPOCHS = 10**6


def number(value: Value, least: float = 0, most: float = math.inf, below: float | None = math.inf) -> float:
    """Finite, unless `below` is None."""
    found = value.as_float()
    if not least <= found <= most or (below is not None and found >= below):
        limit = f"at most {most:g}" if most < math.inf else f"below {below:g}" if below is not None else ""
        raise value.error(f"must be at least {least:g}{' and ' * bool(limit)}{limit}, not {value}")
    return found


class ByEpoch(list[Any]):
    """The last item holds for ever."""

    def __init__(self, value: Value, read: Callable[[Value], Any]) -> None:
        super().__init__(map(read, value.as_schedule()))

    def at(self, epoch: int) -> Any:
        return self[min(epoch, len(self) - 1)]


def one_of(block: Config, *keys: str) -> tuple[str, Value | None]:
    given = [(key, value) for key in keys if (value := block.find(key))]
    if len(given) > 1:
        raise given[1][1].error(f"and {given[0][0]} exclude each other")
    return given[0] if given else ("", None)


def epoch_size(value: Value) -> int:
    return value.as_int(0, REQUEST_DATA_SIZE) or REQUEST_DATA_SIZE


def inner_block(block: Config, key: str) -> Config:
    """Empty if it is missing, or if the name means something else further out, as ``parallelTrain = true`` does."""
    value = block.find(key)
    return value.as_block() if value and value.is_block else Config.from_dict({}, f"{block.name}.{key}", block)
