"""Kernels on sparse rows, which point into CSR arrays on the GPU. The host never needs their counts of entries."""

from cntkpy._core.cuda.kernels.rows import by_owners
from cntkpy._core.cuda.recipes import THREADS, Action, Call, ceil_div, clear, each, larger, launch, recipe, smaller

_WARP = 32
_MOST_TILES = 1024

# A warp takes a row. One that is refused is left empty.
_DESCRIBE = """
const Index row = i / 32;
const bool has_offsets = offset_count == rows + 1, is_read = has_offsets && row < rows;
Index start = is_read ? offsets[row] : 0, stop = is_read ? offsets[row + 1] : 0;
bool is_bad = !has_offsets || start < 0 || stop < start || stop > entries;
if (is_bad) refuse(fault, !has_offsets ? offset_count : start < 0 ? start : stop);
for (Index j = start + i % 32; j < stop && !is_bad; j += 32) {
    is_bad = indices[j] < 0 || indices[j] >= width;
    if (is_bad) refuse(fault, indices[j]);
}
if (__ballot_sync(WHOLE_WARP, is_bad)) start = stop = 0;
if (i % 32 == 0 && row < rows) result[row] = SparseRow{indices + start, values + start, stop - start};
"""


@recipe("sparse_rows")
def sparse_rows(call: Call) -> list[Action]:
    result, offsets, indices, values = call.operands
    action = each(
        "sparse_rows",
        _DESCRIBE,
        larger(result.elements, 1) * _WARP,
        result=result.pointer("SparseRow"),
        offsets=offsets.pointer("const Index"),
        indices=indices.pointer("const int"),
        values=values.pointer("const real"),
        rows=result.elements,
        offset_count=offsets.elements,
        entries=smaller(indices.elements, values.elements),
        width=call.options[0],
        fault=call.fault(),
    )
    return [action]


# A row may name a column twice, so one thread has each column.
_DENSIFY = """
const SparseRow row = rows[i / 32];
for (Index j = 0; j < row.count; j++)
    if (row.indices[j] % 32 == i % 32) result[i / 32 * width + row.indices[j]] += row.values[j];
"""


@recipe("densify")
def densify(call: Call) -> list[Action]:
    result, x = call.operands
    pointers = {"result": result.pointer(), "rows": x.pointer("const SparseRow")}
    return [
        clear(result.pointer(), x.elements * call.options[0]),
        each("densify", _DENSIFY, x.elements * _WARP, width=call.options[0], **pointers),
    ]


_PRODUCT = """
Index line = i, column = peel(line, width, inverse);
const SparseRow row = rows[line];
real total = 0;
for (Index j = 0; j < row.count; j++) total += row.values[j] * table[row.indices[j] * width + column];
result[i] = total;
"""


@recipe("sparse_product")
def sparse_product(call: Call) -> list[Action]:
    result, x, table = call.operands
    width = table.shape[1]
    pointers = {"result": result.pointer(), "rows": x.pointer("const SparseRow"), "table": table.pointer("const real")}
    inverse = (2**64 - 1) // max(width, 1)
    return [each("sparse_product", _PRODUCT, x.elements * width, width=width, inverse=inverse, **pointers)]


# The entries of a block's worth of rows are numbered, and each thread finds the row of its own by bisection.
_GRADIENT = """
__shared__ Index starts[THREADS];
EACH_BLOCK(block, all_blocks) {
    for (Index first = 0; first < count; first += THREADS) {
        Index entries;
        starts[threadIdx.x] = block_prefix(first + threadIdx.x < count ? rows[first + threadIdx.x].count : 0, entries);
        __syncthreads();
        for (Index entry = threadIdx.x; entry - threadIdx.x < entries; entry += THREADS) {
            Term term = {-1, 0, zero};
            if (entry < entries) {
                int line = 0;
                for (int step = THREADS / 2; step; step /= 2) line += starts[line + step] <= entry ? step : 0;
                const SparseRow row = rows[first + line];
                const int column = row.indices[entry - starts[line]];
                term.row = IS_LISTED ? places[column] : column;
                term.item = first + line;
                term.scale = row.values[entry - starts[line]];
            }
            apply_terms(term, table, items, width, owners, block);
        }
    }
}
"""


@recipe("sparse_gradient")
def sparse_gradient(call: Call) -> list[Action]:
    table, x, dy, *listing = call.operands
    width, is_added = call.options
    actions = [] if is_added else [clear(table.pointer(), table.elements)]
    places = (listing[1] if listing else table).pointer("Index")
    if listing:
        body, listed = "if (listed[i] >= 0) places[listed[i]] = i;", listing[0].pointer("const Index")
        actions.append(each("place_rows", body, listing[0].elements, listed=listed, places=places))
    rows = table.elements // max(width, 1)
    action = by_owners(
        "sparse_gradient",
        _GRADIENT,
        rows,
        x.elements,
        width,
        "total + value",
        constants={"IS_LISTED": bool(listing)},
        table=table.pointer(),
        rows=x.pointer("const SparseRow"),
        items=dy.pointer("const real"),
        places=places,
        count=x.elements,
    )
    return [*actions, action]


_MARK = """
const SparseRow row = rows[i / 32];
for (Index j = i % 32; j < row.count; j += 32) atomicMax(marks + row.indices[j], 1);
"""
_COUNT_MARKS = """
EACH_BLOCK(tile, tiles) {
    Index count = 0;
    for (Index column = tile * span + threadIdx.x; column < smaller(width, (tile + 1) * span); column += blockDim.x)
        count += marks[column];
    count = block_fold(count, [](Index x, Index y) { return x + y; });
    if (threadIdx.x == 0) counts[tile] = count;
}
"""
_LIST_MARKS = """
EACH_BLOCK(tile, tiles) {
    Index place = 0, all = 0, found;
    for (Index other = threadIdx.x; other < tiles; other += blockDim.x) {
        place += other < tile ? counts[other] : 0;
        all += counts[other];
    }
    place = block_fold(place, [](Index x, Index y) { return x + y; });
    all = block_fold(all, [](Index x, Index y) { return x + y; });
    for (Index column = tile * span + threadIdx.x; column - threadIdx.x < (tile + 1) * span; column += blockDim.x) {
        const int mark = column < width ? marks[column] : 0;
        const Index own = place + block_prefix(mark, found);
        if (mark && own < room) listed[own] = column;
        place += found;
    }
    for (Index rest = all + tile * blockDim.x + threadIdx.x; rest < room; rest += tiles * blockDim.x) listed[rest] = -1;
}
"""


@recipe("distinct")
def distinct(call: Call) -> list[Action]:
    """The columns are marked, and then listed in rising order."""
    result, *xs, room = call.operands
    width, marks = room.size, room.pointer("int")
    span = THREADS * ceil_div(width, THREADS * _MOST_TILES)
    tiles = ceil_div(width, span)
    shared = {"marks": marks, "counts": call.scratch("Index", tiles), "width": width, "span": span, "tiles": tiles}
    listed = result.pointer("Index")
    return [
        clear(marks, width),
        *(each("mark", _MARK, x.elements * _WARP, rows=x.pointer("const SparseRow"), marks=marks) for x in xs),
        launch("count_marks", _COUNT_MARKS, blocks=tiles, **shared),
        launch("list_marks", _LIST_MARKS, blocks=tiles, listed=listed, room=result.elements, **shared),
    ]
