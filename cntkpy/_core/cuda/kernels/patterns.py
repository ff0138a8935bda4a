"""Ways of sharing out work that several recipes use."""

from typing import Any

from cntkpy._core.cuda.recipes import THREADS, Action, Call, Number, ceil_div, larger, launch, smaller

# Enough blocks of the usual size to fill any card.
RESIDENT_BLOCKS = 1024

PLUS = """
struct Plus {
    template <class T> __device__ T operator()(T x, T y) const { return x + y; }
};
"""

_TEAMS = """
#define ALONG(i, n) for (Index i = threadIdx.x % TEAM; i < (n); i += TEAM)
#define IS_LEADER (threadIdx.x % TEAM == 0)

// Teams that share a warp may be at different places.
INLINE unsigned team_mask() { return WHOLE_WARP >> (TEAM < 32 ? 32 - TEAM : 0) << threadIdx.x % 32 / TEAM * TEAM; }

// `fold` must be commutative.
template <class T, class F> INLINE T team_fold(T x, F fold) {
    if constexpr (TEAM > 32) x = block_fold(x, fold);
    else for (int by = TEAM / 2; by; by /= 2) x = fold(x, __shfl_xor_sync(team_mask(), x, by));
    return x;
}
"""

# A bitonic network in which every exchange puts the earlier item first, so that the count need not be a power of two.
BLOCK_SORT = """
template <class F> INLINE void block_sort(Index* items, Index count, F precedes) {
    __syncthreads();
    for (Index span = 2; span < 2 * count; span *= 2)
        for (Index half = span / 2; half; half /= 2) {
            for (Index pair = threadIdx.x; pair < count; pair += blockDim.x) {
                Index i = 2 * pair - (pair & (half - 1)), j = i ^ (2 * half == span ? span - 1 : half);
                if (j >= count) continue;
                Index a = items[i], b = items[j];
                if (precedes(b, a)) items[i] = b, items[j] = a;
            }
            __syncthreads();
        }
}
"""

_PACKS = """
struct alignas(PACK * sizeof(real)) Pack {
    real at[PACK];
};
#define IN_PACK(k) _Pragma("unroll") for (int k = 0; k < PACK; k++)
INLINE Pack load(const real* source) { return *reinterpret_cast<const Pack*>(source); }
INLINE void store(real* target, Pack pack) { *reinterpret_cast<Pack*>(target) = pack; }
"""

# Threads lie across the columns and then down the lines. Sums of a few lines are kept in `real`, the rest in doubles.
_PARTIAL_SUMS = """
constexpr int DOWN = THREADS / ACROSS;
__shared__ double kept[SUMS][DOWN][ACROSS];
int x = threadIdx.x % ACROSS, y = threadIdx.x / ACROSS;
Index tiles = (columns + ACROSS - 1) / ACROSS;
EACH_BLOCK(block, tiles * parts) {
    Index column = block % tiles * ACROSS + x, part = block / tiles, step = parts * DOWN;
    double totals[SUMS] = {};
    for (Index first = part * DOWN + y; first < lines && column < columns; first += 8 * step) {
        real sums[SUMS] = {};
        #pragma unroll
        for (int k = 0; k < 8; k++) {
            Index line = first + k * step;
            if (line < lines) { ADD }
        }
        for (int s = 0; s < SUMS; s++) totals[s] += sums[s];
    }
    for (int s = 0; s < SUMS; s++) kept[s][y][x] = totals[s];
    __syncthreads();
    if (y < SUMS && column < columns) {
        double total = 0;
        for (int k = 0; k < DOWN; k++) total += kept[y][k][x];
        partial[(column * SUMS + y) * parts + part] = total;
    }
    __syncthreads();
}
"""

_WHOLE_SUMS = """
double sums[SUMS] = {};
for (int s = 0; s < SUMS; s++) {
    ALONG(part, parts) sums[s] += partial[(line * SUMS + s) * parts + part];
    sums[s] = team_fold(sums[s], Plus());
}
Index column = line;
if (IS_LEADER) { FINISH }
"""


def _extended(arguments: dict[str, Any], helpers: str, **constants: int) -> dict[str, Any]:
    given = {"helpers": helpers + arguments.get("helpers", ""), "constants": constants | arguments.get("constants", {})}
    return arguments | given


def each_line(name: str, body: str, lines: Number, length: int, /, **arguments: Any) -> Action:
    """Run `body` for each `line` below `lines`, in a team of threads that suits lines of about this length."""
    team = 1 if length == 1 else 4 if length <= 16 else 32 if length <= 1024 else THREADS if length <= 8192 else 1024
    threads = max(team, THREADS)
    body = f"EACH(member, members) {{\nIndex line = member / TEAM;\n{body}\n}}"
    arguments = _extended(arguments, PLUS + _TEAMS, TEAM=team)
    members = lines * team
    return launch(name, body, blocks=ceil_div(members, threads), threads=threads, members=members, **arguments)


def pack_size(call: Call, channels: int) -> int:
    """How many adjacent channels a thread can load or store at once."""
    lanes = 16 // call.dtype.itemsize
    return lanes if channels % lanes == 0 and all(x.is_aligned for x in call.operands) else 1


def each_pack(name: str, body: str, count: Number, pack: int, length: int = 1, /, **arguments: Any) -> Action:
    """Run `body` for each multiple `at` of `pack` below `count`: in a team, if each has a `length` to share."""
    arguments = _extended(arguments, _PACKS, PACK=pack)
    return each_line(name, f"Index at = line * PACK;\n{body}", count // pack, length, **arguments)


def column_sums(
    call: Call, name: str, add: str, finish: str, lines: Number, columns: int, count: int, /, **arguments: Any
) -> list[Action]:
    """`add` adds the terms of a `line` and `column` to `count` `sums`; `finish` gets each `column`'s whole `sums`."""
    across = 32 if columns > 16 else 16 if columns > 4 else 4
    tiles = -(-columns // across)
    parts = smaller(larger(ceil_div(lines, 8 * THREADS // across), 1), ceil_div(RESIDENT_BLOCKS, tiles))
    partial = call.scratch("double", parts * (columns * count))
    arguments = _extended(arguments, "", SUMS=count) | {"lines": lines, "parts": parts, "partial": partial}
    arguments["columns"] = columns
    first = _extended(arguments, "", ACROSS=across, THREADS=THREADS)
    return [
        launch(f"{name}_parts", _PARTIAL_SUMS.replace("ADD", add), blocks=parts * tiles, **first),
        each_line(name, _WHOLE_SUMS.replace("FINISH", finish), columns, RESIDENT_BLOCKS // tiles, **arguments),
    ]
