"""Recurrent state that is carried from one minibatch to the next."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._runtime.executable import Bindings


class History(NamedTuple):
    """The last steps that a past_value saw of each sequence, from which a later minibatch may carry on."""

    delay: Any  # its variable, or another key if it lies within an operation
    sequences: ir.Rows
    node: ir.Node


def bind_histories(histories: Iterable[History], bindings: Bindings) -> None:
    for delay, rows, node in histories:
        continues = bindings.continues.get(rows)
        if continues is None:
            continue
        previous = bindings.notes["carried"].get(delay)
        if previous is None or continues.max() >= len(previous) or previous.shape[1:] != node.shape:
            raise ValueError("a sequence is marked as continuing, but the previous minibatch had none in its place")
        bindings.arrays["history", delay] = previous[np.maximum(continues, 0)]
        bindings.arrays["continues", rows] = (continues >= 0).astype(np.float32)
