"""Takes a large minibatch through a run of instructions a few rows at a time, so that what they share stays in L2."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from cntkpy._compiler.memory import Lifetime, place
from cntkpy._core.plan_format import Instruction, Operand, Strips
from cntkpy._core.pool import thread_count

# Each row of their results depends only on that row of their operands, and they refuse no data.
_WEIGHTED = ("product", "convolve", "winograd")
_KERNELS = (*_WEIGHTED, "map", "reduce", "pool", "scale_channels", "softmax", "cross_entropy", "cross_entropy_gradient")
_STRIP_BYTES = 512 << 10
_MOST_ROW_BYTES = 2 << 20
# Every strip reads the weights again. Unless a row uses them many times over, they have to stay in L2 as well.
_MOST_WEIGHT_BYTES = 256 << 10
_MANY_USES = 64
# In elements, for each thread; a product gets through six multiplications in the time of one.
_LEAST_WORK = 65536


class Cutter:
    """Rewrites the instructions of a plan and the lifetimes of its temporaries, before those are placed."""

    def __init__(self, lifetimes: list[Lifetime], first_temporary: int, element_bytes: Mapping[int, int]) -> None:
        self.lifetimes, self.first_temporary, self.element_bytes = lifetimes, first_temporary, element_bytes

    def cut(self, instructions: Sequence[Any]) -> list[Any]:
        done: list[Any] = []
        end = 0
        for run in self._runs(instructions):
            if len(run) > 1:
                done += [*instructions[end : run.start], *self._in_strips(instructions[run.start : run.stop], run)]
                end = run.stop
        return [*done, *instructions[end:]]

    def _row_bytes(self, x: Operand) -> int:
        return prod(x.shape) * self.element_bytes[x.buffer] if x.rows and x.row_stride else 0

    def _rows(self, item: Any) -> int:
        """The row count along which an instruction can be cut, or 0."""
        if not isinstance(item, Instruction) or item.kernel not in _KERNELS or item.operands[0].in_step:
            return 0
        rows = item.operands[0].rows
        return rows * all(x.rows in (0, rows) and self._row_bytes(x) <= _MOST_ROW_BYTES for x in item.operands)

    def _runs(self, instructions: Sequence[Any]) -> Iterator[range]:
        start = rows = weights = 0
        for position, item in enumerate([*instructions, None]):
            own_rows = self._rows(item)
            own_weights = _seldom_used_bytes(instructions[position]) if own_rows else 0
            weights += own_weights
            if own_rows != rows or not rows or weights > _MOST_WEIGHT_BYTES:
                yield range(start, position)
                start, rows, weights = position, own_rows, own_weights

    def _in_strips(self, body: Sequence[Instruction], run: range) -> list[Any]:
        rows, threads = body[0].operands[0].rows, thread_count()
        buffers = dict.fromkeys(x.buffer for item in body for x in item.operands if x.buffer >= self.first_temporary)
        lives = {buffer: self.lifetimes[buffer - self.first_temporary] for buffer in buffers}
        local = {b: life for b, life in lives.items() if life.region == rows and life.first in run and life.last in run}
        offsets, sizes = place(list(local.values()), rows + 1, True)
        starts = dict(zip(local, offsets, strict=True))
        passing = max(sum(self._row_bytes(x) for x in item.operands if x.buffer not in local) for item in body)
        height = max(1, _STRIP_BYTES // max(1, sizes[rows] + passing))

        # The values that only the run uses move to one slab, with a strip's worth for each thread.
        slab, slab_bytes = self.first_temporary + len(self.lifetimes), height * sizes[rows]
        self.lifetimes.append(Lifetime(0, threads * slab_bytes, run[0], run[-1]))
        for buffer, life in lives.items():
            life.first, life.last = min(life.first, run[0]), max(life.last, run[-1])
            life.size *= buffer not in local

        def moved(x: Operand) -> Operand:
            if x.buffer in local:
                offset = x.offset + starts[x.buffer] * height
                return x._replace(buffer=slab, offset=offset, in_step=True, place_bytes=slab_bytes)
            return x._replace(in_step=True, step_bytes=x.row_stride * self.element_bytes[x.buffer]) if x.rows else x

        header = Strips(len(body), rows, height, threads, -(-_LEAST_WORK // max(1, sum(map(_work, body)))))
        return [header, *(item._replace(operands=tuple(map(moved, item.operands))) for item in body)]


def _uses(item: Instruction) -> int:
    """How often a row uses each weight."""
    return prod(item.operands[0].shape[:-1])


def _seldom_used_bytes(item: Instruction) -> int:
    if item.kernel not in _WEIGHTED or _uses(item) >= _MANY_USES:
        return 0
    return sum(prod(x.shape) for x in item.operands if not x.rows) * item.dtype.itemsize


def _work(item: Instruction) -> int:
    multiplications = _uses(item) * prod(item.operands[2].shape) if item.kernel in _WEIGHTED else 0
    return sum(prod(x.shape) for x in item.operands if x.rows) + multiplications // 6
