"""Decides when threads should part a loop's sequences among them, and not each of its instructions."""

from collections.abc import Sequence
from math import inf, prod

from cntkpy._core.plan_format import Instruction

# These use no memory but their own rows of their operands, and refuse no data.
_KERNELS = ("gather", "map", "product", "reduce", "softmax")
# Each thread then reads all the weights at every step. The less of them its L2 holds, the more rows it takes to pay.
_ROWS_FOR_WEIGHT_BYTES = {1: 700 << 10, 4: 2 << 20, 24: inf}


def rows_to_part(body: Sequence[object]) -> int:
    """See `plan_format.Loop`."""
    instructions = [item for item in body if isinstance(item, Instruction) and item.kernel in _KERNELS]
    if len(instructions) < len(body):
        return 0
    weights = sum(prod(x.shape) * item.dtype.itemsize for item in instructions for x in item.operands if not x.rows)
    return min(rows for rows, most in _ROWS_FOR_WEIGHT_BYTES.items() if weights <= most)
