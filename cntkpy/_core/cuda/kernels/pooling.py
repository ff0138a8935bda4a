"""Pooling over boxes of an image of up to three axes and then channels, and its reverse. The first maximum wins.

Boxes may overlap. So on the way back each element of the image looks through the boxes that cover it, after a first
kernel has noted where in each box the maximum lies.
"""

from math import prod
from typing import Any

from cntkpy._core.cuda.kernels.patterns import each_pack, pack_size
from cntkpy._core.cuda.recipes import Action, Call, recipe

# As in _ir/pooling.py.
_MAXIMUM, _MEAN, _AT_MAXIMUM, _ADD_AT_MAXIMUM, _ADD_EVENLY, _PUT_AT_MAXIMUM = range(6)
_MOST_PIXELS_FOR_A_THREAD = 64

_BOXES = """
struct Range {
    Small first, stop;
    __device__ Small size() const { return stop - first; }
};

struct Box {
    Range z, y, x;
    __device__ Small size() const { return z.size() * y.size() * x.size(); }
};

constexpr Index IMAGE_SIZE = EXTENT0 * EXTENT1 * EXTENT2 * CHANNELS;

INLINE Small pixel_at(Small z, Small y, Small x) { return (z * Small(EXTENT1) + y) * Small(EXTENT2) + x; }

INLINE Range clipped(Index first, Index stop, Index extent) {
    first = smaller(larger(first, Index(0)), extent);
    return {Small(first), Small(larger(first, smaller(stop, extent)))};
}

// Visits this thread's share of the pixels, in order, by their numbers within the image.
template <class F> INLINE void each_pixel(Box box, F visit) {
    if constexpr (TEAM == 1) {
        for (Small z = box.z.first; z < box.z.stop; z++)
            for (Small y = box.y.first; y < box.y.stop; y++)
                for (Small x = box.x.first; x < box.x.stop; x++) visit(pixel_at(z, y, x));
    } else {
        Small height = box.y.size(), width = box.x.size();
        ALONG(n, box.size()) {
            Small line = Small(n) / width;
            visit(pixel_at(box.z.first + line / height, box.y.first + line % height, box.x.first + Small(n) % width));
        }
    }
}

// `places` gets the first pixel that has the maximum, or -1 if all are NaN.
INLINE Pack maxima(const real* image, Box box, Small* places) {
    Pack best;
    IN_PACK(k) best.at[k] = -INFINITE, places[k] = -1;
    each_pixel(box, [&](Small pixel) {
        Pack value = load(image + pixel * CHANNELS);
        IN_PACK(k)
            if (value.at[k] > best.at[k] || (places[k] < 0 && value.at[k] == best.at[k]))
                best.at[k] = value.at[k], places[k] = pixel;
    });
    IN_PACK(k) {
        real top = team_fold(best.at[k], [](real x, real y) { return larger(x, y); });
        auto first = [](Small i, Small j) { return i < 0 || (j >= 0 && j < i) ? j : i; };
        places[k] = team_fold(best.at[k] == top ? places[k] : Small(-1), first), best.at[k] = top;
    }
    return best;
}
"""

_WINDOWS = """
constexpr Index BOXES = COUNT0 * COUNT1 * COUNT2;

#define WINDOW(a, i) clipped(START##a + (i) * STRIDE##a, START##a + (i) * STRIDE##a + SIZE##a, EXTENT##a)
#define COVERING(a, i) covering((i) - START##a, SIZE##a, STRIDE##a, COUNT##a)

INLINE Box box_at(Small z, Small y, Small x) { return {WINDOW(0, z), WINDOW(1, y), WINDOW(2, x)}; }

INLINE Range covering(Index position, Index size, Index stride, Index count) {
    Index first = position < size ? 0 : (position - size) / stride + 1;
    return clipped(first, position < 0 ? 0 : position / stride + 1, count);
}

INLINE real share_of(Box box) { return one / (DIVISOR ? DIVISOR : larger(box.size(), Small(1))); }
"""

_FROM_WINDOW = """
Index sample = at / (BOXES * CHANNELS), corner = sample * IMAGE_SIZE + at % CHANNELS;
Small number = Small(at / CHANNELS - sample * BOXES), found[PACK];
Box box = box_at(number / Small(COUNT1 * COUNT2), number / Small(COUNT2) % Small(COUNT1), number % Small(COUNT2));
"""

_TAKE = {
    _MAXIMUM: "Pack best = maxima(image + corner, box, found);\nif (IS_LEADER) store(result + at, best);",
    _MEAN: """
Pack total = {};
each_pixel(box, [&](Small pixel) {
    Pack value = load(image + corner + pixel * CHANNELS);
    IN_PACK(k) total.at[k] += value.at[k];
});
IN_PACK(k) total.at[k] = team_fold(total.at[k], Plus()) * share_of(box);
if (IS_LEADER) store(result + at, total);
""",
    _AT_MAXIMUM: """
Pack best = maxima(image + corner, box, found);
IN_PACK(k) best.at[k] = best.at[k] > -INFINITE ? values[corner + found[k] * CHANNELS + k] : zero;
if (IS_LEADER) store(result + at, best);
""",
}

_NOTE_PLACES = """
maxima(image + corner, box, found);
if (IS_LEADER) IN_PACK(k) places[at + k] = found[k];
"""

_TO_IMAGE = """
Index sample = at / IMAGE_SIZE;
Small pixel = Small((at - sample * IMAGE_SIZE) / CHANNELS);
Range zs = COVERING(0, pixel / Small(EXTENT1 * EXTENT2)), ys = COVERING(1, pixel / Small(EXTENT2) % Small(EXTENT1));
Range xs = COVERING(2, pixel % Small(EXTENT2));
Pack total = {};
for (Small z = zs.first; z < zs.stop; z++)
    for (Small y = ys.first; y < ys.stop; y++)
        for (Small x = xs.first; x < xs.stop; x++) {
            Index from = (((sample * COUNT0 + z) * COUNT1 + y) * COUNT2 + x) * CHANNELS + at % CHANNELS;
            Pack part = load(values + from);
            IN_PACK(k) STEP
        }
store(result + at, total);
"""

_GIVE = {
    _ADD_AT_MAXIMUM: "if (places[from + k] == pixel) total.at[k] += part.at[k];",
    _ADD_EVENLY: "total.at[k] += part.at[k] * share_of(box_at(z, y, x));",
    _PUT_AT_MAXIMUM: "if (places[from + k] == pixel) total.at[k] = part.at[k];",
}

_CELLS = """
// One of the cells into which a region is cut along an axis. Its ends are corners[0] and corners[2].
INLINE Range cell_of(const real* corners, Index cell, Index cells, Index extent) {
    double first = round(corners[0]), length = round(corners[2]) - first + 1;
    real each = real(length < 1 ? 1 : length) / cells;
    double start = first + floor(cell * each), stop = first + ceil((cell + 1) * each);
    if (!(start < extent && stop > 0)) return {0, 0};
    return clipped(Index(fmax(start, 0.0)), Index(fmin(stop, double(extent))), extent);
}
"""

_FROM_CELL = """
Index cell = at / CHANNELS, region = cell / (ROWS * COLUMNS), corner = region / REGIONS * IMAGE_SIZE + at % CHANNELS;
const real* corners = regions + 4 * region;
Range down = cell_of(corners + 1, cell / COLUMNS % ROWS, ROWS, EXTENT1);
Box box = {{0, 1}, down, cell_of(corners, cell % COLUMNS, COLUMNS, EXTENT2)};
Small found[PACK];
"""

_TAKE_CELL = """
store(result + at, box.size() ? maxima(image + corner, box, found) : Pack());
"""

_NOTE_RANGES = """
Index region = at / (ROWS + COLUMNS), cell = at % (ROWS + COLUMNS);
const real* corners = regions + 4 * region;
Range range = cell < ROWS ? cell_of(corners + 1, cell, ROWS, EXTENT1) : cell_of(corners, cell - ROWS, COLUMNS, EXTENT2);
ranges[2 * at] = range.first, ranges[2 * at + 1] = range.stop;
"""

_FROM_REGIONS = """
Index sample = at / IMAGE_SIZE;
Small pixel = Small((at - sample * IMAGE_SIZE) / CHANNELS), y = pixel / Small(EXTENT2), x = pixel % Small(EXTENT2);
Pack total = {};
for (Index region = sample * REGIONS; region < (sample + 1) * REGIONS; region++) {
    const Small *rows = ranges + 2 * region * (ROWS + COLUMNS), *columns = rows + 2 * ROWS;
    for (Index row = 0; row < ROWS; row++) {
        if (y < rows[2 * row] || y >= rows[2 * row + 1]) continue;
        for (Index column = 0; column < COLUMNS; column++) {
            if (x < columns[2 * column] || x >= columns[2 * column + 1]) continue;
            Index from = ((region * ROWS + row) * COLUMNS + column) * CHANNELS + at % CHANNELS;
            IN_PACK(k) if (places[from + k] == pixel) total.at[k] += values[from + k];
        }
    }
}
store(result + at, total);
"""


def _shared(call: Call, helpers: str, constants: dict[str, int], most_boxes: int) -> tuple[str, dict[str, Any]]:
    """The type that numbers a sample's pixels and boxes, and the arguments of every kernel."""
    image = call.operands[1]
    *extents, channels = (1, 1, 1, *image.shape)[-4:]
    small = "int" if max(prod(extents), most_boxes) < 2**31 else "Index"
    constants = {**constants, **{f"EXTENT{axis}": size for axis, size in enumerate(extents)}, "CHANNELS": channels}
    pointers = {"result": call.operands[0].pointer(), "image": image.pointer("const real")}
    pointers["values"] = call.operands[-1].pointer("const real")
    return small, {"helpers": f"typedef {small} Small;{_BOXES}{helpers}", "constants": constants, **pointers}


@recipe("pool")
def pool(call: Call) -> list[Action]:
    (result, image, *values), (mode, divisor, *windows) = call.operands, call.options
    fields = [f"{field}{axis}" for axis in range(3) for field in ("SIZE", "STRIDE", "DILATION", "START", "COUNT")]
    constants = dict(zip(fields, windows, strict=True), DIVISOR=divisor)
    small, arguments = _shared(call, _WINDOWS, constants, prod(windows[4::5]))
    pack, actions = pack_size(call, image.shape[-1]), []
    length = size if (size := prod(windows[::5])) > _MOST_PIXELS_FOR_A_THREAD else 1
    if mode in _TAKE:
        return [each_pack("pool", _FROM_WINDOW + _TAKE[mode], result.elements, pack, length, **arguments)]
    if mode != _ADD_EVENLY:
        arguments["places"] = call.scratch(small, values[0].elements)
        body = _FROM_WINDOW + _NOTE_PLACES
        actions.append(each_pack("find_maxima", body, values[0].elements, pack, length, **arguments))
    return [*actions, each_pack("unpool", _TO_IMAGE.replace("STEP", _GIVE[mode]), result.elements, pack, **arguments)]


@recipe("pool_regions")
def pool_regions(call: Call) -> list[Action]:
    result, image, regions, *dy = call.operands
    pooled = dy[0] if dy else result
    count, rows, columns, channels = pooled.shape
    small, arguments = _shared(call, _CELLS, {"REGIONS": count, "ROWS": rows, "COLUMNS": columns}, 0)
    arguments["regions"], pack = regions.pointer("const real"), pack_size(call, channels)
    if not dy:
        return [each_pack("pool_regions", _FROM_CELL + _TAKE_CELL, result.elements, pack, **arguments)]
    cuts = image.rows * (count * (rows + columns))
    arguments |= {"places": call.scratch(small, pooled.elements), "ranges": call.scratch(small, 2 * cuts)}
    return [
        each_pack("cut_regions", _NOTE_RANGES, cuts, 1, **arguments),
        each_pack("find_maxima", _FROM_CELL + _NOTE_PLACES, pooled.elements, pack, **arguments),
        each_pack("unpool_regions", _FROM_REGIONS, result.elements, pack, **arguments),
    ]
