"""Writes the Cython source of one vector loop for each row of the scalar table. Only setup.py runs this."""

from collections.abc import Collection
from typing import Any

_LOOP = """
cdef inline vec formula_{name}(vec x, vec y, vec z) noexcept nogil:
    return {formula}

cdef void loop_{name}(const Slot* out, const Slot* x, const Slot* y, const Slot* z, Block block) noexcept nogil:
    sweep(formula_{name}, out, x, y, z, block)
"""


def source(table: Collection[Any]) -> str:
    loops = "".join(_LOOP.format(name=op.name, formula=op.formula) for op in table)
    entries = "".join(f"scalar_loops[{code}] = loop_{op.name}\n" for code, op in enumerate(table))
    codes = "".join(f"    OPCODE_{op.name.upper()}\n" for op in table)
    return f"{loops}\ncdef enum:\n{codes}\ncdef Loop scalar_loops[{len(table)}]\n{entries}"
