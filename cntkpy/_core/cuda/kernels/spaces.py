"""What maps and reductions share: the index space of their operands, and the source of a fused program.

Sizes and strides are arguments of a kernel, so one compilation serves all operands with the same pattern of
broadcasting. Where the innermost axis allows it, a thread takes 16 bytes of it at once.
"""

import re
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from cntkpy._core.cuda.recipes import Argument, Number, Real, Size, Tensor
from cntkpy._core.scalar_table import SCALAR_OPS

_FORMULAS = [op.formula for op in SCALAR_OPS.values()]


class Program(NamedTuple):
    """The options of a map or a reduction (cpu/blocks.pxi)."""

    result_count: int
    steps: list[Sequence[int]]
    fold: int
    folded_slot: int

    @classmethod
    def of(cls, options: Sequence[int]) -> Program:
        steps = [options[start : start + 5] for start in range(5, 5 + 5 * options[1], 5)]
        return cls(options[0], steps, options[3], options[4])

    def source(self, inputs: Sequence[int]) -> str:
        """Statements for one `lane`, which leave each slot n in `s{n}`."""
        lines = [f"real s{slot} = v{slot}.lanes[lane];" for slot in inputs]
        lines += [f"real s{slot};" for slot in sorted({step[1] for step in self.steps}.difference(inputs))]
        for opcode, target, *slots in self.steps:
            names = {name: f"s{slot}" for name, slot in zip("xyz", slots, strict=True)}
            parts = re.split(r"\b([xyz])\b", _FORMULAS[opcode])
            lines.append(f"s{target} = {''.join(names.get(part, part) for part in parts)};")
        return "\n".join(lines)


class Axis(NamedTuple):
    fixed: int
    strides: tuple[int, ...]  # of each operand
    rows: Number = 1  # its size is `fixed` times this

    @property
    def size(self) -> Number:
        return self.rows * self.fixed


def total(axes: Sequence[Axis]) -> Number:
    return prod(axis.size for axis in axes)


def spread(axis: Axis) -> int:
    return sum(map(abs, axis.strides))


def axes_of(operands: Sequence[Tensor]) -> list[Axis]:
    """Those along which any operand has more than one element; the rows come first."""
    rows = [x.rows for x in operands if isinstance(x.rows, Size)]
    axes = [Axis(1, tuple(x.row_stride if isinstance(x.rows, Size) else 0 for x in operands), rows[0])] if rows else []
    for axis in range(len(operands[0].shape)):
        if sizes := [x.shape[axis] for x in operands if x.shape[axis] != 1]:
            axes.append(Axis(sizes[0], tuple(x.strides[axis] * (x.shape[axis] != 1) for x in operands)))
    return axes


def merged(axes: Sequence[Axis], weight: Callable[[Axis], int]) -> list[Axis]:
    """The fewest axes, by falling weight. The rows stay outermost, so no index is divided by their count."""
    found: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: (not isinstance(axis.rows, Size), -weight(axis))):
        if found and found[-1].strides == tuple(stride * axis.fixed for stride in axis.strides):
            outer = found.pop()
            axis = Axis(outer.fixed * axis.fixed, axis.strides, outer.rows)
        found.append(axis)
    return found


class Access:
    """Writes the loads and stores of one kernel, and collects its arguments.

    `groups` are lists of axes, each walked by one index of the kernel. The innermost axis of the group `wide` is
    taken a vector at a time if it can be: every result that has it must then be adjacent and aligned along it.
    """

    def __init__(self, operands: Sequence[Tensor], groups: dict[str, list[Axis]], wide: str, results: int) -> None:
        self.operands, self.groups, self.lanes = operands, groups, 1
        self.arguments: dict[str, Argument] = {}
        self.lane_strides = groups[wide][-1].strides if groups[wide] else (0,) * len(operands)
        lanes = 16 // operands[0].pointer().real_bytes
        outer = [axis for name, axes in groups.items() for axis in axes[: len(axes) - (name == wide)]]
        self.is_vector = [
            stride == 1 and x.is_aligned and all(axis.strides[slot] % lanes == 0 for axis in outer)
            for slot, (x, stride) in enumerate(zip(operands, self.lane_strides, strict=True))
        ]
        if any(self.is_vector) and all(self.is_vector[:results]) and groups[wide][-1].fixed % lanes == 0:
            fixed, strides, rows = groups[wide][-1]
            groups[wide][-1], self.lanes = Axis(fixed // lanes, tuple(x * lanes for x in strides), rows), lanes
        else:
            self.is_vector = [False] * len(operands)
        self._names: dict[tuple[str, int, tuple[int, ...]], str] = {}

    @property
    def helpers(self) -> str:
        pack = "typedef Vector Pack;" if self.lanes > 1 else "struct Pack { real lanes[1]; };"
        return f'{pack}\n#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < {self.lanes}; lane++)'

    def digits(self, group: str) -> str:
        """Splits the index that has the group's name."""
        lines = [f"Index {group}0 = {group};"]
        for position, axis in list(enumerate(self.groups[group]))[:0:-1]:
            name = f"{group}{position}"
            self.arguments |= {f"{name}_size": axis.fixed, f"{name}_inverse": (2**64 - 1) // max(axis.fixed, 1)}
            lines.append(f"Index {name} = peel({group}0, {name}_size, {name}_inverse);")
        return "\n".join(lines)

    def address(self, slot: int, ctype: str = "real") -> str:
        """Operands with equal strides share their arguments, and so the compiler shares their arithmetic."""
        self.arguments[f"p{slot}"] = self.operands[slot].pointer(ctype)
        pattern = tuple(axis.strides[slot] for axes in self.groups.values() for axis in axes)
        terms = [f"p{slot}"]
        for group, axes in self.groups.items():
            for position, axis in enumerate(axes):
                if axis.strides[slot]:
                    name = self._names.setdefault((group, position, pattern), f"{group}{position}_stride{slot}")
                    self.arguments[name] = axis.strides[slot]
                    terms.append(f"{group}{position} * {name}")
        return f"({' + '.join(terms)})"

    def element(self, slot: int, ctype: str = "real") -> str:
        """The operand's element for the current `lane`."""
        if self.lanes == 1 or not self.lane_strides[slot]:
            return f"*{self.address(slot, ctype)}"
        self.arguments[f"lane_stride{slot}"] = self.lane_strides[slot]
        return f"{self.address(slot, ctype)}[lane * lane_stride{slot}]"

    def load(self, slot: int) -> str:
        start = self.operands[slot].start
        if isinstance(start, Real):
            self.arguments[f"p{slot}"] = start
            return f"Pack v{slot}; EACH_LANE v{slot}.lanes[lane] = real(p{slot});"
        if self.is_vector[slot]:
            return f"Pack v{slot} = *(const Pack*){self.address(slot, 'const real')};"
        return f"Pack v{slot}; EACH_LANE v{slot}.lanes[lane] = {self.element(slot, 'const real')};"
