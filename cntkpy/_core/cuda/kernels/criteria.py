"""Criteria that align or sort. cpu/criteria.pxi states their operands."""

from typing import Any

from cntkpy._core.cuda.kernels.patterns import PLUS
from cntkpy._core.cuda.recipes import Action, Call, clear, copy, each, launch, recipe

# Scores kept for each frame. A transcript with more states than this has only every so-manyth frame's kept, and the
# rest computed again on the way back. That fits if it has fewer than about 64 * sqrt(frames) labels.
TRELLIS_WIDTH = 256

# A path passes through blank 0, label 0, blank 1, ... which are states 0, 1, 2, ... Scores are logarithms, in doubles
# so that long sequences stay precise; their differences are small, and need only `real`.
_TRELLIS = """
#define STATES(s) for (Index s = threadIdx.x; s < states; s += blockDim.x)
#define NEVER double(-INFINITE)

INLINE double joined(double x, double y) {
    return larger(x, y) + log1p(x == y ? one : exp(real(-fabs(x - y))));
}

struct Transcript {
    Index count, blank, delay;
    Index *labels, *starts;

    __device__ bool may_skip_to(Index state) const {
        if (state % 2 == 0 || state < 3 || state > 2 * count) return false;
        return labels[state / 2] != labels[state / 2 - 1] && labels[state / 2 - 1] != blank;
    }

    // A label may run until `delay` frames after the next starts, and the blank before it until one frame earlier.
    __device__ double emitted(const real* scores, Index state, Index time) const {
        Index next = state / 2 + 1;
        if (delay >= 0 && next < count && time >= starts[next] + delay + state % 2) return NEVER;
        return scores[state % 2 ? labels[state / 2] : blank];
    }
};
"""

_CTC = """
EACH_BLOCK(sequence, sequences) {
    Index start = spans[2 * sequence], frames = spans[2 * sequence + 1];
    if (!frames) continue;
    const Index* rows = order + start;
    Transcript text = {0, blank, delay, lists + 3 * start, lists + 3 * start + frames};
    for (Index time = threadIdx.x, found; time - threadIdx.x < frames; time += blockDim.x, text.count += found) {
        bool is_marked = time < frames && marks[rows[time]] == 2;
        Index place = text.count + block_prefix(is_marked, found);
        if (is_marked) text.labels[place] = Index(classes[rows[time]]), text.starts[place] = time;
    }
    __syncthreads();

    // Equal labels are chained, so that one thread sums a class: twice the next one, plus 1 for a class's first.
    Index* chains = text.starts + frames;
    for (Index i = threadIdx.x; i < text.count; i += blockDim.x) {
        Index before = i - 1, after = i + 1;
        while (before >= 0 && text.labels[before] != text.labels[i]) before--;
        while (after < text.count && text.labels[after] != text.labels[i]) after++;
        chains[i] = 2 * after + (before < 0 && text.labels[i] != blank);
    }

    // Two lines for the way back; one for the frame before each stretch, and for the last; then one stretch.
    Index states = 2 * text.count + 1, room = WIDTH * (frames + 4) / states - 3, stretch = smaller(frames, room - 1);
    if (stretch < frames) stretch = room / 2;
    Index stretches = stretch > 0 ? (frames + stretch - 1) / stretch : 0;
    if (!stretches || stretch + stretches > room) {
        refuse(fault, 0);
        continue;
    }
    double *later = trellis + WIDTH * (start + 4 * sequence), *sooner = later + states, *kept = sooner + states;
    double* lines = kept + (stretches + 1) * states;
    STATES(s) kept[s] = s ? NEVER : 0, later[s] = s == states - 1 ? 0 : NEVER;
    __syncthreads();

    auto forward = [&](Index part) {
        const double* before = kept + part * states;
        double* now = lines;
        for (Index time = part * stretch; time < smaller(frames, (part + 1) * stretch); time++) {
            const real* frame = scores + rows[time] * size;
            STATES(s) {
                double score = s ? joined(before[s], before[s - 1]) : before[s];
                if (text.may_skip_to(s)) score = joined(score, before[s - 2]);
                now[s] = score + text.emitted(frame, s, time);
            }
            __syncthreads();
            before = now, now += states;
        }
        return before;
    };
    for (Index part = 0; part < stretches; part++) {
        const double* last = forward(part);
        STATES(s) kept[(part + 1) * states + s] = last[s];
        __syncthreads();
    }
    const double* ends = kept + (stretches + 1) * states;
    double total = text.count ? joined(ends[-1], ends[-2]) : ends[-1];
    // 1e11 is CNTK's cost of a transcript that does not fit.
    if (threadIdx.x == 0) result[rows[0] * (size + 1) + size] = total == NEVER ? real(1e11) : real(-total);
    if (total == NEVER) continue;

    for (Index part = stretches - 1; part >= 0; part--) {
        if (part < stretches - 1) forward(part);
        Index first = part * stretch, stop = smaller(frames, first + stretch);
        for (Index time = stop - 1; time >= first; time--) {
            const real* frame = scores + rows[time] * size;
            STATES(s) {
                double score = s + 1 < states ? joined(later[s], later[s + 1]) : later[s];
                if (text.may_skip_to(s + 2)) score = joined(score, later[s + 2]);
                sooner[s] = score + text.emitted(frame, s, time);
                double& chance = lines[(time - first) * states + s];
                chance = exp(real(chance + score - total));
            }
            __syncthreads();
            double* spare = later;
            later = sooner, sooner = spare;
        }
        for (Index time = first + threadIdx.x / 32; time < stop; time += blockDim.x / 32) {
            const double* chances = lines + (time - first) * states;
            real* posteriors = result + rows[time] * (size + 1);
            double all = 0, blanks = 0;
            for (Index s = threadIdx.x % 32; s < states; s += 32)
                all += chances[s], blanks += s % 2 == 0 || text.labels[s / 2] == blank ? chances[s] : 0;
            all = warp_fold(all, Plus()), blanks = warp_fold(blanks, Plus());
            if (threadIdx.x % 32 == 0) posteriors[blank] = real(blanks / all);
            for (Index i = threadIdx.x % 32; i < text.count; i += 32) {
                if (chains[i] % 2 == 0) continue;
                double sum = 0;
                for (Index j = i; j < text.count; j = chains[j] / 2) sum += chances[2 * j + 1];
                posteriors[text.labels[i]] = real(sum / all);
            }
        }
        __syncthreads();
    }
}
"""

_EDITS = """
struct Edits {
    float cost;
    int count;
};

INLINE Index read_tokens(Index* tokens, const real* classes, Index length, const real* ignored, bool merges) {
    Index count = 0;
    for (Index time = threadIdx.x, found; time - threadIdx.x < length; time += blockDim.x, count += found) {
        bool is_kept = time < length && ignored[Index(classes[time])] == 0;
        if (is_kept && merges && time) is_kept = classes[time] != classes[time - 1];
        Index place = count + block_prefix(is_kept, found);
        if (is_kept) tokens[place] = Index(classes[time]);
    }
    __syncthreads();
    return count;
}
"""

# The table is filled one antidiagonal at a time. The last three are kept, by column.
_EDIT_DISTANCE = """
float substitution = float(penalties[0]), deletion = float(penalties[1]), insertion = float(penalties[2]);
EACH_BLOCK(sequence, sequences) {
    const Index *a = first_spans + 2 * sequence, *b = second_spans + 2 * sequence;
    Index *first = first_tokens + a[0], *second = second_tokens + b[0];
    Index rows = read_tokens(first, first_classes + a[0], a[1], ignored, merges);
    Index columns = read_tokens(second, second_classes + b[0], b[1], ignored, merges);
    Edits* now = reinterpret_cast<Edits*>(table) + 3 * (b[0] + sequence);
    Edits *last = now + b[1] + 1, *older = last + b[1] + 1;
    for (Index sum = 0; sum <= rows + columns; sum++) {
        for (Index j = larger(sum - rows, Index(0)) + threadIdx.x; j <= smaller(sum, columns); j += blockDim.x) {
            Index i = sum - j;
            Edits best = i && j ? older[j - 1] : Edits{i ? i * deletion : j * insertion, int(sum)};
            if (i && j && first[i - 1] != second[j - 1]) {
                Edits deleted = {last[j].cost + deletion, last[j].count + 1};
                Edits inserted = {last[j - 1].cost + insertion, last[j - 1].count + 1};
                best = {best.cost + substitution, best.count + 1};
                if (best.cost > deleted.cost || best.cost > inserted.cost)
                    best = deleted.cost < inserted.cost ? deleted : inserted;
            }
            now[j] = best;
        }
        __syncthreads();
        Edits* spare = older;
        older = last, last = now, now = spare;
    }
    if (threadIdx.x == 0) result[2 * sequence] = real(last[columns].count), result[2 * sequence + 1] = real(columns);
}
"""

_QUERY = """
Index start = i, stop = i + 1;
while (start && groups[start - 1] == groups[i]) start--;
while (stop < items && groups[stop] == groups[i]) stop++;
"""

# An item's rank is how many come before it: by falling score, then by rising gain. NaN counts as minus infinity.
_RANK = """
real score = fmax(scores[i], -INFINITE), gain = fmax(gains[i], -INFINITE);
Index rank = 0;
for (Index j = start; j < stop; j++) {
    real other = fmax(scores[j], -INFINITE), other_gain = fmax(gains[j], -INFINITE);
    rank += other != score ? other > score : other_gain != gain ? other_gain < gain : j < i;
}
discounts[i] = 1 / log(2.0 + rank);
found[i] = job || rank == 0 ? gain * discounts[i] : 0;
ideal[i] = job || i == start ? gains[i] * (1 / log(2.0 + (i - start))) : 0;
"""

_LAMBDAS = """
double best = 0, own = 0, lambda = 0;
for (Index j = start; j < stop && (job == 2 || i == start); j++) best += ideal[j], own += found[j];
qualities[i] = i == start && best != 0 ? own / best : 0;
for (Index j = start; j < stop && job == 2 && best != 0; j++) {
    Index high = smaller(i, j), low = larger(i, j);
    if (i == j || !(gains[high] > gains[stop - 1])) continue;
    double push = fabs((gains[high] - gains[low]) * (discounts[high] - discounts[low]) / best);
    lambda += (i == high ? -push : push) / (1 + exp(scores[high] - scores[low]));
}
result[2 * i] = real(lambda);
"""

_MEAN_QUALITY = """
double total = 0, queries = 0;
EACH(i, items) total += qualities[i], queries += !i || groups[i] != groups[i - 1];
total = block_fold(total, Plus()) / block_fold(queries, Plus());
EACH(i, items) result[2 * i + 1] = real(total);
"""


def _pointers(call: Call, **ctypes: str) -> dict[str, Any]:
    named = zip(ctypes.items(), call.operands[1:], strict=True)
    return {"result": call.operands[0].pointer(), **{name: x.pointer(f"const {ctype}") for (name, ctype), x in named}}


@recipe("ctc")
def ctc(call: Call) -> list[Action]:
    result, spans, _, scores, *_ = call.operands
    arguments = _pointers(call, spans="Index", order="Index", scores="real", classes="real", marks="real")
    arguments["lists"] = call.scratch("Index", 3 * scores.rows)
    arguments["trellis"] = call.scratch("double", (scores.rows + 4 * spans.rows) * TRELLIS_WIDTH)
    arguments |= {"sequences": spans.rows, "size": scores.size, "blank": call.options[0], "delay": call.options[1]}
    arguments |= {"helpers": PLUS + _TRELLIS, "constants": {"WIDTH": TRELLIS_WIDTH}, "fault": call.fault()}
    return [clear(result.pointer(), result.elements), launch("ctc", _CTC, blocks=spans.rows, **arguments)]


@recipe("edit_distance")
def edit_distance(call: Call) -> list[Action]:
    _, spans, first, _, second, *_ = call.operands
    pairs = {"first_spans": "Index", "first_classes": "real", "second_spans": "Index", "second_classes": "real"}
    arguments = _pointers(call, **pairs, penalties="real", ignored="real")
    counts = {"first_tokens": first.rows, "second_tokens": second.rows, "table": 3 * (second.rows + spans.rows)}
    arguments |= {name: call.scratch("Index", count) for name, count in counts.items()}
    arguments |= {"sequences": spans.rows, "merges": call.options[0]}
    return [launch("edit_distance", _EDIT_DISTANCE, blocks=spans.rows, helpers=_EDITS, **arguments)]


@recipe("ranking")
def ranking(call: Call) -> list[Action]:
    items = call.operands[0].rows
    arguments = _pointers(call, scores="real", gains="real", groups="real") | {"items": items, "job": call.options[0]}
    arguments |= {name: call.scratch("double", items) for name in ("discounts", "found", "ideal", "qualities")}
    return [
        each("rank", _QUERY + _RANK, items, **arguments),
        each("lambdas", _QUERY + _LAMBDAS, items, **arguments),
        launch("mean_quality", _MEAN_QUALITY, blocks=1, helpers=PLUS, **arguments),
    ]


@recipe("with_gradient")
def with_gradient(call: Call) -> list[Action]:
    result, value, *_ = call.operands
    return [copy(result.pointer(), value.pointer(), result.elements)]
