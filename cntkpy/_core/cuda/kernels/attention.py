"""Attention of rows over their own sequences in a memory. cpu/attention.pxi states the operands of each job."""

from typing import Any

from cntkpy._core.cuda.kernels.patterns import each_line
from cntkpy._core.cuda.recipes import Action, Call, each, launch, recipe

# As in _ir/attention.py.
_SCORES, _QUERY_GRADIENT, _BLEND, _MATCH, _KEY_GRADIENT, _SPREAD = range(6)

_SPAN = "Index start = spans[2 * sequence[row]], count = smaller(spans[2 * sequence[row] + 1], width);"

# A team for each row and step.
_PAIRS = f"""
Index row = line / width, time = line % width;
{_SPAN}
real total = 0;
if (time < count) ALONG(k, size) total += TERM;
total = team_fold(total, Plus());
if (IS_LEADER) result[line] = time < count ? total : PADDING;
"""

# A thread for each element of a row.
_ROWS = f"""
Index row = i / size, k = i % size;
{_SPAN}
real total = 0;
for (Index time = 0; time < count; time++) {{ STEP }}
result[i] = total * FACTOR;
"""

# Lists the rows of each sequence in order, and says to which sequence each step of the memory belongs.
_GROUP = """
EACH_BLOCK(own, sequences) {
    Index next, found, earlier = 0;
    for (Index row = threadIdx.x; row < rows; row += blockDim.x) earlier += sequence[row] < own;
    block_prefix(earlier, next);
    if (threadIdx.x == 0) bounds[2 * own] = next;
    for (Index row = threadIdx.x; row - threadIdx.x < rows; row += blockDim.x, next += found) {
        bool belongs = row < rows && sequence[row] == own;
        Index place = block_prefix(belongs, found);
        if (belongs) listed[next + place] = row;
    }
    if (threadIdx.x == 0) bounds[2 * own + 1] = next;
    for (Index time = threadIdx.x; time < spans[2 * own + 1]; time += blockDim.x) owners[spans[2 * own] + time] = own;
}
"""

# A thread for each element of the memory.
_STEPS = """
Index step = i / size, k = i % size, own = owners[step], time = step - spans[2 * own];
real total = 0, second = 0;
for (Index j = bounds[2 * own]; j < bounds[2 * own + 1] && time < width; j++) {
    Index row = listed[j];
    real weight = weights[row * width + time];
    STEP
}
"""

_OF_MEMORY = "memory[(start + time) * size + k]"
_ACTIVATION = f"tanh(vectors[row * size + k] + {_OF_MEMORY})"
_QUERY_STEP = f"real y = {_ACTIVATION}; total += weights[row * width + time] * (1 - y * y);"
_KEY_STEP = "real y = tanh(vectors[row * size + k] + memory[i]); total += weight * (1 - y * y), second += weight * y;"
_TWO_HALVES = "result[i + step * size] = total, result[i + (step + 1) * size] = second;"
_BODIES = {
    _SCORES: _PAIRS.replace("TERM", f"v[k] * {_ACTIVATION}").replace("PADDING", "real(-1e30)"),
    _MATCH: _PAIRS.replace("TERM", f"vectors[row * size + k] * {_OF_MEMORY}").replace("PADDING", "zero"),
    _QUERY_GRADIENT: _ROWS.replace("STEP", _QUERY_STEP).replace("FACTOR", "v[k]"),
    _BLEND: _ROWS.replace("STEP", f"total += vectors[row * width + time] * {_OF_MEMORY};").replace("FACTOR", "one"),
    _KEY_GRADIENT: _STEPS.replace("STEP", _KEY_STEP) + _TWO_HALVES,
    _SPREAD: _STEPS.replace("STEP", "total += weight * vectors[row * size + k];") + "result[i] = total;",
}


@recipe("attention")
def attention(call: Call) -> list[Action]:
    (result, vectors, sequence, spans, *others), job = call.operands, call.options[1]
    names = ("weights",) if job == _SPREAD else ("memory", "v", "weights")
    size = (result if job == _BLEND else vectors).size
    width = (result if job in (_SCORES, _MATCH) else vectors if job == _BLEND else others[-1]).size
    indices: dict[str, Any] = {"sequence": sequence.pointer("const Index"), "spans": spans.pointer("const Index")}
    arguments: dict[str, Any] = {name: x.pointer("const real") for name, x in zip(names, others, strict=False)}
    arguments |= {"result": result.pointer(), "vectors": vectors.pointer("const real"), "size": size, "width": width}
    if job in (_SCORES, _MATCH):
        return [each_line("attention", _BODIES[job], result.elements, min(size, 1024), **indices, **arguments)]
    if job in (_QUERY_GRADIENT, _BLEND):
        return [each("attention", _BODIES[job], result.elements, **indices, **arguments)]
    counts = {"bounds": 2 * spans.rows, "listed": vectors.rows, "owners": result.rows}
    indices |= {name: call.scratch("Index", count) for name, count in counts.items()}
    return [
        launch("group_rows", _GROUP, blocks=spans.rows, sequences=spans.rows, rows=vectors.rows, **indices),
        each("attention", _BODIES[job], result.rows * size, **indices, **arguments),
    ]
