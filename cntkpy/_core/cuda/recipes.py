"""What a recipe is given and what it returns.

A recipe stands for the CPU kernel of the same name, and has its operands and options. It runs once, when a plan is
compiled, and lists the actions of one instruction. Kernels give the same bits on every run: no sum uses atomics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntkpy._core.cuda.sizes import Number, Size, below, ceil_div, larger, power_above, smaller

__all__ = [
    "RECIPES",
    "THREADS",
    "Action",
    "Argument",
    "Call",
    "Matrix",
    "Number",
    "Pointer",
    "Real",
    "Size",
    "Tensor",
    "below",
    "ceil_div",
    "clear",
    "copy",
    "each",
    "gemm",
    "larger",
    "launch",
    "power_above",
    "prelude",
    "recipe",
    "repeat",
    "smaller",
]

THREADS = 256
_BYTES = {"char": 1, "int": 4, "unsigned": 4, "unsigned int": 4, "float": 4, "SparseRow": 24}
_BYTES |= dict.fromkeys(("Index", "double", "long long", "unsigned long long", "Bits", "Fault"), 8)
_SCRATCH_ALIGNMENT = 256


@dataclass(frozen=True)
class Pointer:
    address: Number
    ctype: str
    real_bytes: int

    @property
    def itemsize(self) -> int:
        name = self.ctype.removeprefix("const ")
        return self.real_bytes if name == "real" else _BYTES[name]

    def __add__(self, elements: Number) -> Pointer:
        return Pointer(self.address + elements * self.itemsize, self.ctype, self.real_bytes)

    def cast(self, ctype: str) -> Pointer:
        return Pointer(self.address, ctype, self.real_bytes)


class Real(NamedTuple):
    """A double that is known only at run time, by its bits."""

    bits: Size


class Tensor(NamedTuple):
    """As in abi.pxd. A number that the host holds has a Real for its `start`."""

    start: Pointer | Real
    rows: Number
    row_stride: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_aligned: bool = True  # its start is, on 16 bytes

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def elements(self) -> Number:
        return self.rows * self.size

    def pointer(self, ctype: str = "real") -> Pointer:
        assert isinstance(self.start, Pointer)
        return self.start.cast(ctype)


class Call:
    """One instruction. `alpha` and `beta` are those of abi.Call; in a plan they are always 1 and 0."""

    def __init__(
        self, dtype: np.dtype, operands: Sequence[Tensor], options: Sequence[int], refusing: list[Call]
    ) -> None:
        """`refusing` collects the calls of one plan that ask for a fault."""
        self.dtype, self.operands, self.options, self._refusing = dtype, tuple(operands), tuple(options), refusing
        self.alpha, self.beta = Real(Size("alpha")), Real(Size("beta"))
        self.scratch_bytes: Number = 0
        self.refuses = False

    def scratch(self, ctype: str, count: Number) -> Pointer:
        """Uninitialised memory, good until the instruction ends."""
        pointer = Pointer(Size("scratch") + self.scratch_bytes, ctype, self.dtype.itemsize)
        self.scratch_bytes += ceil_div(count * pointer.itemsize, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return pointer

    def fault(self) -> Pointer:
        """What a kernel gives `refuse`. It must leave a harmless result, since all but effects and callbacks go on."""
        self._refusing += [self] * (not self.refuses)
        self.refuses = True
        return Pointer(Size("faults"), "Fault", self.dtype.itemsize) + (len(self._refusing) - 1)


Argument = Pointer | Real | Number | float


class Action(NamedTuple):
    code: str  # one of sizes.CODES, or "all" for just the body
    values: Sequence[Argument] = ()
    kernel: tuple[str, str] | None = None  # its name, and its source without the prelude
    body: Sequence[Action] = ()


class Matrix(NamedTuple):
    """One of the strides must be 1, and the other must step over a whole row or column."""

    pointer: Pointer
    row_stride: Number
    column_stride: Number
    batch_stride: Number = 0


Recipe = Callable[[Call], list[Action]]
RECIPES: dict[str, Recipe] = {}


def recipe(name: str) -> Callable[[Recipe], Recipe]:
    return lambda function: RECIPES.setdefault(name, function)


@cache
def prelude(dtype: np.dtype) -> str:
    text = Path(__file__).with_name("prelude.cuh").read_text(encoding="utf-8")
    return f"typedef {'float' if dtype.itemsize == 4 else 'double'} real;\n{text}\n// kernel\n"


def _declaration(name: str, value: Argument) -> str:
    if isinstance(value, Pointer):
        return f"{value.ctype}* {name}"
    return f"double {name}" if isinstance(value, Real | float) else f"Index {name}"


def launch(name: str, body: str, /, *, blocks: Number, **arguments: Any) -> Action:
    """Launch a kernel whose parameters are the `arguments`. It may get fewer blocks than asked for, so it must stride.

    Three keywords are not parameters: `threads` in a block, the source of `helpers`, and a dictionary of `constants`.
    With no blocks, nothing is launched. Each new text or constant costs a compilation; each argument does not.
    """
    threads, helpers = arguments.pop("threads", THREADS), arguments.pop("helpers", "")
    fixed = "".join(f"constexpr Index {key} = {int(value)};\n" for key, value in arguments.pop("constants", {}).items())
    parameters = ", ".join(_declaration(*item) for item in arguments.items())
    source = f'{fixed}{helpers}\nextern "C" __global__ void __launch_bounds__({threads}) {name}({parameters}) {{\n'
    return Action("launch", [blocks, threads, *arguments.values()], (name, f"{source}{body}\n}}\n"))


def each(name: str, body: str, count: Number, /, **arguments: Any) -> Action:
    """Run `body` in a thread of its own for each `i` below `count`."""
    blocks = ceil_div(count, arguments.get("threads", THREADS))
    return launch(name, f"EACH(i, each_count) {{\n{body}\n}}", blocks=blocks, each_count=count, **arguments)


def clear(target: Pointer, count: Number) -> Action:
    return Action("clear", [target, count * target.itemsize])


def copy(target: Pointer, source: Pointer, count: Number) -> Action:
    return Action("copy", [target, source, count * target.itemsize])


def repeat(count: Number, actions: Callable[[Size], Sequence[Action]]) -> Action:
    """Perform ``actions(i)`` for each i below `count`."""
    counter = Size("counter")
    return Action("repeat", [count, counter], body=actions(counter))


_SCALE = """
real* at = c + i / (m * n) * batch_stride + i / n % m * row_stride + i % n;
*at = beta == 0 ? zero : real(beta) * *at;
"""


def gemm(
    c: Matrix,
    a: Matrix,
    b: Matrix,
    m: Number,
    n: Number,
    k: Number,
    beta: Real | Number = 0,
    batch: Number = 1,
    alpha: Real | float = 1.0,
) -> Action:
    """c = alpha * a @ b + beta * c by cuBLAS, for each of `batch`. The columns of c are adjacent."""
    # The bits of the double 1, times 0 or 1.
    beta = beta if isinstance(beta, Real) else Real(Size("add", beta * 0x3FF0000000000000, 0))
    actions = [Action("gemm", [c.pointer.real_bytes, m, n, k, batch, alpha, beta, *c, *a, *b])]
    if isinstance(k, Size) or k == 0:
        place = {"c": c.pointer.cast("real"), "batch_stride": c.batch_stride, "row_stride": c.row_stride}
        actions.append(each("empty_product", _SCALE, batch * m * n * below(k, 1), m=m, n=n, beta=beta, **place))
    return Action("all", body=actions)
