"""Choosing elements by positions that users give, or get, as real numbers. cpu/selection.pxi states the operands."""

from typing import Any

from cntkpy._core.cuda.kernels.patterns import BLOCK_SORT, RESIDENT_BLOCKS, each_line
from cntkpy._core.cuda.kernels.rows import add_items
from cntkpy._core.cuda.kernels.softmax import SPARSE_ELEMENT
from cntkpy._core.cuda.recipes import Action, Call, clear, each, launch, recipe, smaller

# For more than this, sorting a line beats searching it again and again.
_MOST_SEARCHES = 32

_ONE_HOT = """
bool is_inside = positions[i] >= 0 && double(positions[i]) < double(classes);
result[i] = SparseRow{columns + (is_inside ? Index(positions[i]) : 0), unit, is_inside};
"""

_CHECKED = """
// A position that is refused counts as 0.
INLINE Index checked(double position, Index height, Fault* fault) {
    if (position > -1 && position < double(height)) return Index(position);
    refuse(fault, position);
    return 0;
}
"""

_TABLE, _ROW = "(per_table ? item / per_table : 0)", "checked(positions[item], height, fault)"

_ORDER = """
// Higher scores first, NaN highest of all; then by position.
INLINE bool precedes(real x, Index i, real y, Index j) {
    return x == y || (x != x && y != y) ? i < j : x > y || x != x;
}
"""

_SEARCH = """
const real* own = scores + line * width;
auto earlier = [&](Index i, Index j) { return j < 0 || (i >= 0 && precedes(own[i], i, own[j], j)) ? i : j; };
for (Index k = 0, last = -1; k < count; k++) {
    Index best = -1;
    real top = 0, limit = own[larger(last, Index(0))];
    ALONG(i, width)
        if ((last < 0 || precedes(limit, last, own[i], i)) && (best < 0 || precedes(own[i], i, top, best)))
            best = i, top = own[i];
    last = team_fold(best, earlier);
    if (IS_LEADER) result[line * count + k] = real(last);
}
"""

_SORT = """
Index* order = orders + blockIdx.x * width;
EACH_BLOCK(line, lines) {
    const real* own = scores + line * width;
    for (Index i = threadIdx.x; i < width; i += blockDim.x) order[i] = i;
    block_sort(order, width, [&](Index i, Index j) { return precedes(own[i], i, own[j], j); });
    for (Index k = threadIdx.x; k < count; k += blockDim.x) result[line * count + k] = real(order[k]);
}
"""


@recipe("one_hot")
def one_hot(call: Call) -> list[Action]:
    result, positions, columns, unit = call.operands
    arguments = {"result": result.pointer("SparseRow"), "positions": positions.pointer("const real")}
    arguments |= {"columns": columns.pointer("const int"), "unit": unit.pointer("const real")}
    return [each("one_hot", _ONE_HOT, result.elements, classes=columns.size, **arguments)]


def _positions(call: Call) -> dict[str, Any]:
    sizes = {"height": call.options[0], "per_table": call.options[2]}
    return {"positions": call.operands[2].pointer("const real"), "fault": call.fault(), **sizes}


@recipe("take")
def take(call: Call) -> list[Action]:
    (result, tables, _), (_, width, _, is_sparse) = call.operands, call.options
    value = "sparse_element(tables[table], row)" if is_sparse else "tables[(table * height + row - item) * width + i]"
    arguments = {"result": result.pointer(), "tables": tables.pointer("const SparseRow" if is_sparse else "const real")}
    body = f"Index item = i / width, table = {_TABLE}, row = {_ROW};\nresult[i] = {value};"
    helpers = _CHECKED + SPARSE_ELEMENT
    return [each("take", body, result.elements, helpers=helpers, width=width, **arguments, **_positions(call))]


@recipe("put")
def put(call: Call) -> list[Action]:
    tables, items, positions = call.operands
    table, width = tables.pointer(), call.options[1]
    arguments = {"row": f"{_TABLE} * height + {_ROW}", "helpers": _CHECKED, **_positions(call)}
    add = add_items(table, tables.elements // width, items.pointer(), positions.elements, width, **arguments)
    return [clear(table, tables.elements), add]


@recipe("top_k")
def top_k(call: Call) -> list[Action]:
    (result, scores, _), (width, count) = call.operands, call.options
    lines = scores.elements // width
    arguments: dict[str, Any] = {"result": result.pointer(), "scores": scores.pointer("const real")}
    arguments |= {"width": width, "count": count, "helpers": _ORDER + BLOCK_SORT}
    if count <= _MOST_SEARCHES:
        return [each_line("top_k", _SEARCH, lines, width, **arguments)]
    blocks = smaller(lines, RESIDENT_BLOCKS // 4)
    orders = call.scratch("Index", blocks * width)
    threads = 1024 if width > 1024 else 256
    return [launch("sort", _SORT, blocks=blocks, threads=threads, lines=lines, orders=orders, **arguments)]


@recipe("count_up")
def count_up(call: Call) -> list[Action]:
    [result] = call.operands
    return [each("count_up", "result[i] = real(i);", result.elements, result=result.pointer())]
