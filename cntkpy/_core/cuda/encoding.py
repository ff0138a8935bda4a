"""Has the recipes describe instructions, and writes their actions as programs for the launcher.

A program is a list of int64. A formula is (code, target, a, b), and fills the register `target`. An action is
(code, a function or the length of its body, the number of its values, the register of each).
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntkpy._core.cuda import kernels  # noqa: F401 (it registers the recipes)
from cntkpy._core.cuda.recipes import RECIPES, Action, Argument, Call, Pointer, Real, Tensor, prelude
from cntkpy._core.cuda.sizes import CODES, Size
from cntkpy._core.plan_format import Instruction

Kernel = tuple[str, str]  # a name and a whole source
# As in launcher.pyx. A kernel's parameters may take 4 KiB.
MOST_REGISTERS = 4096
MOST_VALUES = 512
VECTOR_BYTES = 16


class Program(NamedTuple):
    code: list[int]
    refuses: bool
    has_scratch: bool
    multiplies: bool
    convolves: bool


def _start(position: int, dtype: np.dtype) -> Pointer:
    return Pointer(Size("address", position), "real", dtype.itemsize)


def instruction_call(instruction: Instruction, refusing: list[Call]) -> Call:
    """Every buffer of a plan is aligned."""
    operands = [
        Tensor(
            _start(position, instruction.dtype),
            Size("rows", position) if x.rows else 1,
            x.row_stride,
            x.shape,
            x.strides,
            x.offset % VECTOR_BYTES == x.step_bytes % VECTOR_BYTES == 0,
        )
        for position, x in enumerate(instruction.operands)
    ]
    return Call(instruction.dtype, operands, instruction.options, refusing)


def single_call(itemsize: int, operands: Sequence[tuple | None], options: Sequence[int]) -> Call:
    """Each operand is its shape, its strides and whether it is aligned; or None for a number that the host holds."""
    dtype, rank = np.dtype(f"f{itemsize}"), len(operands[0][0]) if operands[0] else 0
    tensors = [
        Tensor(Real(Size("number", position, itemsize)), 1, 0, (1,) * rank, (0,) * rank)
        if operand is None
        else Tensor(_start(position, dtype), 1, 0, *operand)
        for position, operand in enumerate(operands)
    ]
    return Call(dtype, tensors, options, [])


def _flattened(actions: Sequence[Action]) -> Iterator[Action]:
    for action in actions:
        yield action
        yield from _flattened(action.body)


def _is_skipped(action: Action) -> bool:
    return action.code == "launch" and isinstance(action.values[0], int) and action.values[0] <= 0


class _Writer:
    def __init__(self, functions: Mapping[Kernel, int], prelude: str) -> None:
        self.functions, self.prelude = functions, prelude
        self.code: list[int] = []
        self.registers: dict[object, int] = {}  # by Size, and by code and operands
        self.count = 0

    def register(self, value: Argument) -> int:
        if isinstance(value, Pointer | Real):
            return self.register(value.address if isinstance(value, Pointer) else value.bits)
        if not isinstance(value, Size):
            packed = struct.pack("d", value) if isinstance(value, float) else struct.pack("Q", int(value) % 2**64)
            return self.formula("constant", *struct.unpack("q", packed))
        if value not in self.registers:
            operands = value.operands if value.is_leaf else map(self.register, value.operands)
            self.registers[value] = self.formula(value.code, *operands)
        return self.registers[value]

    def formula(self, code: str, a: int = 0, b: int = 0) -> int:
        if code == "counter" or (code, a, b) not in self.registers:
            self.registers[code, a, b] = self.count
            self.code += CODES.index(code), self.count, a, b
            self.count += 1
        return self.registers[code, a, b]

    def write(self, action: Action) -> None:
        if action.code == "all":
            for part in action.body:
                self.write(part)
        if action.code == "all" or _is_skipped(action):
            return
        values = [self.register(value) for value in action.values]
        if self.count > MOST_REGISTERS or len(values) > MOST_VALUES:
            raise ValueError("an operation has too many axes and operands for the GPU")
        function = self.functions[action.kernel[0], self.prelude + action.kernel[1]] if action.kernel else 0
        start = len(self.code)
        self.code += CODES.index(action.code), function, len(values), *values
        if action.code == "repeat":
            # The body may never run, so nothing after it can use its registers.
            registers, first = dict(self.registers), len(self.code)
            self.write(Action("all", body=[*action.body, Action("end")]))
            self.registers, self.code[start + 1] = registers, len(self.code) - first


def programs(calls: Sequence[tuple[str, Call]], load: Callable[[list[Kernel]], Mapping[Kernel, int]]) -> list[Program]:
    """A program for each call of a named kernel. `load` gives the function of each GPU kernel."""
    if missing := sorted({name for name, _ in calls} - RECIPES.keys()):
        raise NotImplementedError(f"the GPU has no kernel for {', '.join(missing)}")
    listed = [(call, RECIPES[name](call)) for name, call in calls]
    functions = load(
        [
            (action.kernel[0], prelude(call.dtype) + action.kernel[1])
            for call, actions in listed
            for action in _flattened(actions)
            if action.kernel and not _is_skipped(action)
        ]
    )
    found = []
    for call, actions in listed:
        writer = _Writer(functions, prelude(call.dtype))
        codes = {action.code for action in _flattened(actions)}
        # Only cuDNN knows how much more it needs.
        reserve = Action("reserve", [call.scratch_bytes, "convolve" in codes])
        writer.write(Action("all", body=[reserve, *actions, Action("end")]))
        found.append(Program(writer.code, call.refuses, call.scratch_bytes != 0, "gemm" in codes, "convolve" in codes))
    return found
