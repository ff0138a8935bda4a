"""Moving whole items by index, and adding or folding those that meet."""

from typing import Any

from cntkpy._core.cuda.recipes import (
    THREADS,
    Action,
    Call,
    Number,
    Pointer,
    Tensor,
    ceil_div,
    clear,
    each,
    launch,
    power_above,
    recipe,
)

# As Scatter in cpu/rows.pxi.
_SUM_MISSING, _REPLACE = 1, 2
_MOST_OWNERS = 512

_GATHER = """
Index item = i, column = peel(item, width, inverse), place = index[item];
Unit value = {};
if (place >= 0) value = ((const Unit*)source)[place * width + column];
else if (HAS_FALLBACK) value = ((const Unit*)fallback)[(-1 - place) * width + column];
((Unit*)result)[i] = value;
"""


def _unit(item_bytes: int, *tensors: Tensor) -> tuple[str, int]:
    """The widest type in which items can be moved."""
    if item_bytes % 16 == 0 and all(x.is_aligned for x in tensors):
        return "Vector", 16
    return "real", tensors[0].pointer().real_bytes


@recipe("gather")
def gather(call: Call) -> list[Action]:
    result, source, index, *fallback = call.operands
    unit, size = _unit(call.options[0], result, source, *fallback)
    width = call.options[0] // size
    action = each(
        "gather",
        _GATHER,
        index.elements * width,
        helpers=f"typedef {unit} Unit;",
        constants={"HAS_FALLBACK": bool(fallback)},
        result=result.pointer(),
        source=source.pointer("const real"),
        fallback=[*fallback, source][0].pointer("const real"),
        index=index.pointer("const Index"),
        width=width,
        inverse=(2**64 - 1) // max(width, 1),
    )
    return [action]


# Indices repeat, and atomic sums would differ from run to run. So each block owns the rows of the table that have one
# remainder by `owners`, and some columns. It looks through all the terms, a block's worth at a time, and applies its
# own in their order.
APPLY_TERMS = """
struct Term {
    Index row;  // of the table, or negative for none
    Index item;
    real scale;
};

// All the threads of a block must come here, each with a term.
INLINE void apply_terms(Term term, real* table, const real* items, Index width, Index owners, Index block) {
    __shared__ Term terms[THREADS];
    __shared__ unsigned masks[THREADS / 32];
    const bool is_own = term.row >= 0 && ((term.row ^ block) & (owners - 1)) == 0;
    const unsigned mask = __ballot_sync(WHOLE_WARP, is_own);
    if (is_own) terms[threadIdx.x] = term;
    if (threadIdx.x % 32 == 0) masks[threadIdx.x / 32] = mask;
    __syncthreads();
    const Index column = block / owners * THREADS + threadIdx.x;
    Index row = -1;
    real total = 0;
    for (int warp = 0; warp < THREADS / 32 && column < width; warp++) {
        for (unsigned left = masks[warp]; left; left &= left - 1) {
            const Term next = terms[warp * 32 + __ffs(int(left)) - 1];
            const real value = next.scale * items[next.item * width + column];
            if (next.row != row) {
                if (row >= 0) table[row * width + column] = total;
                row = next.row;
                total = table[row * width + column];
            }
            total = COMBINE;
        }
    }
    if (row >= 0) table[row * width + column] = total;
    __syncthreads();
}
"""
_COMBINE_ITEMS = """
EACH_BLOCK(block, all_blocks) {{
    for (Index first = 0; first < count; first += THREADS) {{
        const Index item = first + threadIdx.x;
        Term term = {{-1, item, one}};
        if (item < count) term.row = {row};
        apply_terms(term, table, items, width, owners, block);
    }}
}}
"""


def by_owners(
    name: str, body: str, table_rows: Number, most_terms: Number, width: int, combine: str, **arguments: Any
) -> Action:
    """Launch a body that calls `apply_terms`. `combine` is an expression in `total` and `value`."""
    owners = power_above(most_terms, power_above(table_rows, _MOST_OWNERS))
    blocks = owners * ceil_div(width, THREADS)
    helpers = f"#define COMBINE ({combine})\n{APPLY_TERMS}{arguments.pop('helpers', '')}"
    constants = {"THREADS": THREADS, **arguments.pop("constants", {})}
    arguments |= {"width": width, "owners": owners, "all_blocks": blocks}
    return launch(name, body, blocks=blocks, helpers=helpers, constants=constants, **arguments)


def add_items(
    table: Pointer,
    table_rows: Number,
    items: Pointer,
    count: Number,
    width: int,
    row: str,
    combine: str = "total + value",
    **arguments: Any,
) -> Action:
    """Add each item of `width` elements, in order, to a row of the table.

    `row` is an expression in `item` and the `arguments`. It is negative for an item that is left out.
    """
    arguments |= {"table": table, "items": items.cast("const real"), "count": count}
    return by_owners("combine_items", _COMBINE_ITEMS.format(row=row), table_rows, count, width, combine, **arguments)


_REPLACE_ROWS = """
const Index row = index[i / width];
if (row >= 0) table[row * width + i % width] = items[i];
"""


@recipe("scatter")
def scatter(call: Call) -> list[Action]:
    table, items, index = call.operands
    (width, mode), places = call.options, index.pointer("const Index")
    if mode == _REPLACE:
        # Rows are replaced only by a list from `distinct`.
        pointers = {"table": table.pointer(), "items": items.pointer("const real"), "index": places}
        return [each("replace_rows", _REPLACE_ROWS, index.elements * width, width=width, **pointers)]
    row = "-1 - index[item]" if mode == _SUM_MISSING else "index[item]"
    rows = table.elements // max(width, 1)
    return [
        clear(table.pointer(), table.elements),
        add_items(table.pointer(), rows, items.pointer(), index.elements, width, row, index=places),
    ]


@recipe("fold_steps")
def fold_steps(call: Call) -> list[Action]:
    result, samples, sequence = call.operands
    identity, combine = (1.0, "total * value") if call.options[0] else (float("-inf"), "larger(total, value)")
    table, index = result.pointer(), sequence.pointer("const Index")
    return [
        each("fill", "table[i] = real(value);", result.elements, table=table, value=identity),
        add_items(
            table, result.rows, samples.pointer(), samples.rows, result.size, "index[item]", combine, index=index
        ),
    ]
