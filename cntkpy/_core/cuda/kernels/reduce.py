"""Reduction of an elementwise program's value into a result that lacks some axes.

A block's threads form a grid: `depth` of them share the folded axes, and the rest take different results. Whichever
of the two has the innermost axis gets the adjacent threads. If the results alone would leave the card idle, the
folded axes are also cut into parts, whose totals a second launch folds. Totals are doubles, and their order depends
only on the sizes.
"""

from typing import Any

from cntkpy._core.cuda.kernels.spaces import Access, Axis, Program, axes_of, merged, spread, total
from cntkpy._core.cuda.recipes import (
    THREADS,
    Action,
    Call,
    Number,
    Size,
    below,
    ceil_div,
    larger,
    launch,
    power_above,
    recipe,
    smaller,
)

# In the order of scalar_table.REDUCTIONS: the identity, and the fold of x and y.
_FOLDS = [
    ("0", "x + y"),
    ("-INFINITE", "larger(x, y)"),
    ("INFINITE", "smaller(x, y)"),
    ("1", "x * y"),
    ("-INFINITE", "log_add(x, y)"),
]
_WARP = 32
_BLOCKS_TO_FILL_A_CARD = 4096
_LEAST_FOLDS_IN_A_PART = 16  # for each thread

_BODY = """
__shared__ double shared[KEPT_LANES][THREADS];
const int breadth = THREADS / int(depth), apart = KEEPS_INNER ? breadth : 1;
const int x = KEEPS_INNER ? threadIdx.x % breadth : threadIdx.x / int(depth);
const int y = KEEPS_INNER ? threadIdx.x / breadth : threadIdx.x % int(depth);
EACH_BLOCK(block, tiles * parts) {{
    const Index part = parts > 1 ? block / tiles : 0, k = (block - part * tiles) * breadth + x;
    {kept_digits}
    double totals[KEPT_LANES];
    for (int lane = 0; lane < KEPT_LANES; lane++) totals[lane] = IDENTITY;
    if (k < kept) {{
        #pragma unroll 4
        for (Index f = part * depth + y; f < folded; f += parts * depth) {{
            {step}
        }}
    }}
    for (int half = int(depth) / 2; half; half /= 2) {{
        if (y >= half && y < 2 * half)
            for (int lane = 0; lane < KEPT_LANES; lane++) shared[lane][threadIdx.x] = totals[lane];
        __syncthreads();
        if (y < half)
            for (int lane = 0; lane < KEPT_LANES; lane++)
                totals[lane] = fold(totals[lane], shared[lane][threadIdx.x + half * apart]);
    }}
    for (int lane = 0; lane < KEPT_LANES; lane++) {{
        if (k >= kept || y) continue;
        if (parts > 1) {{
            partial[(part * kept + k) * KEPT_LANES + lane] = totals[lane];
            continue;
        }}
        real& result = {result};
        result = real(beta == 0 ? alpha * totals[lane] : alpha * totals[lane] + beta * result);
    }}
    __syncthreads();
}}
"""
_FOLD_KEPT_LANES = "EACH_LANE totals[lane] = fold(totals[lane], double(values[lane]));"
_FOLD_OWN_LANES = """
EACH_LANE if (lane) values[0] = fold(values[0], values[lane]);
totals[0] = fold(totals[0], double(values[0]));
"""
_FOLD_PARTIAL = """
for (int lane = 0; lane < KEPT_LANES; lane++)
    totals[lane] = fold(totals[lane], partial[(f * kept + k) * KEPT_LANES + lane]);
"""


def _depth(kept: Number, folded: Number, keeps_inner: bool) -> Number:
    return power_above(ceil_div(folded, 4), THREADS // power_above(kept, _WARP) if keeps_inner else THREADS)


@recipe("reduce")
def reduce(call: Call) -> list[Action]:
    program, result = Program.of(call.options), call.operands[0]

    def is_kept(axis: Axis) -> bool:
        return isinstance(result.rows, Size) if isinstance(axis.rows, Size) else bool(axis.strides[0] and axis.fixed)

    def weight(axis: Axis) -> int:
        return spread(axis) - abs(axis.strides[0])

    axes = axes_of(call.operands)
    if result.size == 0:
        return []
    groups = {name: merged([x for x in axes if is_kept(x) == keeps], weight) for name, keeps in (("k", 1), ("f", 0))}
    keeps_inner = not groups["f"] or (bool(groups["k"]) and weight(groups["k"][-1]) < weight(groups["f"][-1]))
    access = Access(call.operands, groups, "k" if keeps_inner else "f", 0)
    kept, folded, kept_lanes = total(groups["k"]), total(groups["f"]), access.lanes if keeps_inner else 1
    depth = _depth(kept, folded, keeps_inner)
    tiles = ceil_div(kept, THREADS // depth)
    parts = larger(1, smaller(_BLOCKS_TO_FILL_A_CARD // larger(tiles, 1), folded // (depth * _LEAST_FOLDS_IN_A_PART)))
    partial = call.scratch("double", below(1, parts) * parts * kept * kept_lanes)

    # The result has none of the folded axes, so its address needs none of their digits.
    places = {"kept_digits": access.digits("k"), "result": access.element(0)}
    result_arguments = dict(access.arguments)
    inputs = range(1, len(call.operands))
    step = [
        access.digits("f"),
        *map(access.load, inputs),
        f"real values[{access.lanes}];",
        f"EACH_LANE {{\n{program.source(inputs)}\nvalues[lane] = s{program.folded_slot};\n}}",
        _FOLD_KEPT_LANES if keeps_inner else _FOLD_OWN_LANES,
    ]
    identity, formula = _FOLDS[program.fold]
    helpers = f"#define IDENTITY {identity}\ntemplate <class T> INLINE T fold(T x, T y) {{ return {formula}; }}\n"

    def stage(name: str, step: str, keeps_inner: bool, helpers: str, **arguments: Any) -> Action:
        constants = {"THREADS": THREADS, "KEPT_LANES": kept_lanes, "KEEPS_INNER": keeps_inner}
        arguments |= {"partial": partial, "kept": kept, "alpha": call.alpha, "beta": call.beta}
        return launch(name, _BODY.format(step=step, **places), helpers=helpers, constants=constants, **arguments)

    last_depth = _depth(kept, parts, True)
    last_tiles = ceil_div(kept, THREADS // last_depth)
    first = {"blocks": tiles * parts, "folded": folded, "depth": depth, "tiles": tiles, "parts": parts}
    last = {"blocks": last_tiles * below(1, parts), "folded": parts, "depth": last_depth, "tiles": last_tiles}
    return [
        stage("fused_reduce", "\n".join(step), keeps_inner, helpers + access.helpers, **first, **access.arguments),
        stage("fold_parts", _FOLD_PARTIAL, True, helpers, **last, parts=1, **result_arguments),
    ]
