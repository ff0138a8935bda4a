"""Kernels that work along the last axis of scores. A team reads its line more than once, from the cache."""

from typing import Any

from cntkpy._core.cuda.kernels.patterns import each_line
from cntkpy._core.cuda.recipes import Action, Call, recipe

SPARSE_ELEMENT = """
INLINE real sparse_element(SparseRow row, Index column) {
    real total = 0;
    for (Index j = 0; j < row.count; j++) total += row.indices[j] == column ? row.values[j] : zero;
    return total;
}
"""

_TOP_AND_SUM = """
const real* own = scores + line * width;
real top = -INFINITE, sum = 0;
ALONG(i, width) top = larger(top, own[i]);
top = team_fold(top, [](real x, real y) { return larger(x, y); });
ALONG(i, width) sum += exp(own[i] - top);
sum = team_fold(sum, Plus());
"""

_SOFTMAX = """
real scale = 1 / sum;
ALONG(i, width) result[line * width + i] = exp(own[i] - top) * scale;
"""

_LOG_SOFTMAX = """
real shift = log(sum);
ALONG(i, width) result[line * width + i] = (own[i] - top) - shift;
"""

# A class masked by a score of minus infinity costs nothing unless it is the label.
_DENSE_LOSS = """
ALONG(i, width) {
    real label = labels[line * width + i];
    if (label != 0) loss += label * (shift - (own[i] - top));
    mass += label;
}
"""

_SPARSE_LOSS = """
SparseRow row = labels[line];
ALONG(j, row.count) loss += row.values[j] * (shift - (own[row.indices[j]] - top)), mass += row.values[j];
"""

_LOSS = """
loss = team_fold(loss, Plus()), mass = team_fold(mass, Plus());
if (IS_LEADER) result[line] = mass == 1 ? loss : loss + (1 - mass) * (top + shift);
"""

_DENSE_GRADIENT = """
real weight = dy[line], scale = weight / sum;
ALONG(i, width) result[line * width + i] = exp(own[i] - top) * scale - weight * labels[line * width + i];
"""

# Indices may repeat, so each entry is taken off by the thread that wrote its column.
_SPARSE_GRADIENT = """
real weight = dy[line], scale = weight / sum;
ALONG(i, width) result[line * width + i] = exp(own[i] - top) * scale;
SparseRow row = labels[line];
for (Index j = 0; j < row.count; j++)
    if (row.indices[j] % TEAM == threadIdx.x % TEAM) result[line * width + row.indices[j]] -= weight * row.values[j];
"""

_DENSE_CANDIDATES = "ALONG(i, width) consider(scores[line * width + i], i);"

# Besides the entries, only the first zero can win, and it lies within their number of the start.
_SPARSE_CANDIDATES = """
SparseRow row = scores[line];
ALONG(j, row.count) consider(sparse_element(row, row.indices[j]), row.indices[j]);
ALONG(i, smaller(row.count + 1, width)) consider(sparse_element(row, i), i);
"""

_ARGMAX = """
real best = -INFINITE;
Index place = width;
auto consider = [&](real score, Index i) {
    bool ties = score == best || (score != score && best != best);
    if (ties ? i < place : score > best || score != score) best = score, place = i;
};
CANDIDATES
real top = team_fold(best, [](real x, real y) { return larger(x, y); });
place = team_fold(best == top || best != best ? place : width, [](Index x, Index y) { return smaller(x, y); });
if (IS_LEADER) result[line] = real(place);
"""


def _along_scores(call: Call, name: str, body: str, **arguments: Any) -> list[Action]:
    result, scores, *_ = call.operands
    width = call.options[0]
    arguments |= {"result": result.pointer(), "scores": scores.pointer("const real"), "width": width}
    return [each_line(name, _TOP_AND_SUM + body, scores.elements // width, width, **arguments)]


def _element(call: Call) -> str:
    return "const SparseRow" if call.options[1] else "const real"


@recipe("softmax")
def softmax(call: Call) -> list[Action]:
    return _along_scores(call, "softmax", _LOG_SOFTMAX if call.options[1] else _SOFTMAX)


@recipe("cross_entropy")
def cross_entropy(call: Call) -> list[Action]:
    body = "real shift = log(sum), loss = 0, mass = 0;" + (_SPARSE_LOSS if call.options[1] else _DENSE_LOSS) + _LOSS
    return _along_scores(call, "cross_entropy", body, labels=call.operands[2].pointer(_element(call)))


@recipe("cross_entropy_gradient")
def cross_entropy_gradient(call: Call) -> list[Action]:
    labels, dy = call.operands[2].pointer(_element(call)), call.operands[3].pointer("const real")
    body = _SPARSE_GRADIENT if call.options[1] else _DENSE_GRADIENT
    return _along_scores(call, "cross_entropy_gradient", body, labels=labels, dy=dy)


@recipe("argmax")
def argmax(call: Call) -> list[Action]:
    (result, scores, *_), (width, is_sparse) = call.operands, call.options
    body = _ARGMAX.replace("CANDIDATES", _SPARSE_CANDIDATES if is_sparse else _DENSE_CANDIDATES)
    arguments = {"result": result.pointer(), "scores": scores.pointer(_element(call)), "width": width}
    length = min(width, 32) if is_sparse else width
    return [each_line("argmax", body, result.elements, length, helpers=SPARSE_ELEMENT, **arguments)]
