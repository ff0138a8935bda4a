"""Elementwise programs with broadcasting, and changes of precision."""

from collections.abc import Sequence

from cntkpy._core.cuda.kernels.spaces import Access, Program, axes_of, merged, total
from cntkpy._core.cuda.recipes import Action, Call, Tensor, each, recipe
from cntkpy._core.scalar_table import OPCODES

_COPY = Program(1, [(OPCODES["copy"], 0, 1, 1, 1)], -1, 0)


def _map(operands: Sequence[Tensor], program: Program) -> Action:
    """All inputs are read before any result is written, so a result may be the very same view as an input."""
    groups = {"i": merged(axes_of(operands), lambda axis: abs(axis.strides[0]))}
    access = Access(operands, groups, "i", program.result_count)
    inputs = range(program.result_count, len(operands))
    # Two results may be one storage, and then the later step must win.
    results = [*dict.fromkeys(step[1] for step in reversed(program.steps) if step[1] < program.result_count)][::-1]
    lines = [
        access.digits("i"),
        *map(access.load, inputs),
        *(f"Pack v{slot};" for slot in results),
        "EACH_LANE {",
        program.source(inputs),
        *(f"v{slot}.lanes[lane] = s{slot};" for slot in results),
        "}",
        *(f"*(Pack*){access.address(slot)} = v{slot};" for slot in results),
    ]
    return each("fused_map", "\n".join(lines), total(groups["i"]), helpers=access.helpers, **access.arguments)


def copy_strided(target: Tensor, source: Tensor) -> Action:
    """The source broadcasts."""
    return _map([target, source], _COPY)


@recipe("map")
def map_program(call: Call) -> list[Action]:
    return [_map(call.operands, Program.of(call.options))]


@recipe("cast")
def cast(call: Call) -> list[Action]:
    result, source = call.operands
    other = source.pointer("const double" if call.dtype.itemsize == 4 else "const float")
    return [each("cast", "result[i] = real(source[i]);", result.elements, result=result.pointer(), source=other)]
