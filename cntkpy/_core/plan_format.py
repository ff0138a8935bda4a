"""What the compiler hands to the executor.

Buffers are numbered: feeds, then results, then storages, then temporaries. Row counts are numbered too, and
count 0 is always 1: it is that of everything without a dynamic axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cntkpy._core.storage import Storage


class Port(NamedTuple):
    """An array that a caller supplies or receives: of shape ``(rows, *shape)``, or `shape` if `rows` is 0."""

    dtype: np.dtype
    rows: int
    shape: tuple[int, ...]


class Temporary(NamedTuple):
    """A buffer in the arena. Each row count has a region there, in which `offset` counts bytes per row."""

    rows: int
    offset: int


class Operand(NamedTuple):
    buffer: int
    offset: int  # bytes
    rows: int
    row_stride: int  # elements, as are `strides`
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    in_step: bool = False  # it has only the rows of the loop's current step
    step_bytes: int = 0  # how far it moves for each row before that step
    place_bytes: int = 0  # and for each row before a thread's own within the step


class Instruction(NamedTuple):
    kernel: str
    dtype: np.dtype
    operands: tuple[Operand, ...]
    options: tuple[int, ...] = ()
    complaint: str = ""  # for data that the kernel refuses; the offending value replaces "{}"
    origins: tuple[Any, ...] = ()  # of the nodes that it computes


class HostCall(NamedTuple):
    """What a callback is given. The arrays are the plan's own memory, good until the callback returns.

    Each has its rows first, if it has any. In a loop, those with the loop's rows have only the current step's.
    """

    result: np.ndarray  # to be filled
    inputs: list[np.ndarray]  # read-only
    first_row: int | None  # of the current step, in a loop
    context: Any  # as given to `Plan.run`


class Callback(NamedTuple):
    """Call Python, with the GIL."""

    function: Callable[[HostCall], None]
    dtypes: tuple[np.dtype, ...]
    operands: tuple[Operand, ...]  # the result first
    in_loop: bool
    origins: tuple[Any, ...]


class Loop(NamedTuple):
    """Run the next `length` instructions once for each step. `steps` holds each step's first row, then the end.

    If a step has on average `rows_to_part` rows for each thread, threads take sequences of their own through the whole
    loop, and never wait for each other. Otherwise, and always if that is 0, they share out each instruction.
    """

    steps: Operand
    length: int
    backwards: bool
    rows_to_part: int = 0


class Strips(NamedTuple):
    """Run the next `length` instructions on at most `height` of the rows at a time, as if those were a loop's step.

    If there are `rows_to_part` rows for each thread, up to `threads` of them take rows of their own. A thread's number
    is its place.
    """

    length: int
    rows: int
    height: int
    threads: int
    rows_to_part: int


class PlanSource(NamedTuple):
    feeds: list[Port]
    results: list[Port]
    storages: list[Storage]
    temporaries: list[Temporary]
    region_bytes: list[int]  # per row, for each row count
    instructions: list[Instruction | Callback | Loop | Strips]
    prelude: int  # the instructions before this one rerun only when a `watched` storage has changed
    commit: int  # those from this one on change the `written` storages, and cannot be interrupted
    watched: list[Storage]
    written: list[Storage]  # also the generators of random numbers, which any instruction may advance
