"""Random numbers: the CPU's own, from the same Mersenne Twister.

Each 312 of its words follow from the 312 before, so one block makes them all. The whole card then turns them into
numbers. These kernels advance their generator, a TwisterState, in place.
"""

from typing import Any

from cntkpy._core.cuda.kernels.patterns import PLUS
from cntkpy._core.cuda.recipes import Action, Call, Number, Pointer, each, launch, recipe
from cntkpy._core.twister import ziggurat

# As in _ir/random.py.
_UNIFORM, _NORMAL, _GUMBEL, _DROPOUT_MASK = range(4)
_WITH_DUPLICATES, _WITHOUT_DUPLICATES, _MEAN_TRIES = range(3)
_SAMPLING_EXPERIMENTS = 10
_TWISTING_THREADS = 320

_UNIT = """
INLINE Bits tempered(Bits word) {
    word ^= word >> 29 & 0x5555555555555555ull;
    word ^= word << 17 & 0x71D67FFFEDA60000ull;
    word ^= word << 37 & 0xFFF7EEE000000000ull;
    return word ^ word >> 43;
}

INLINE double unit(Bits word) { return double(tempered(word)) / 18446744073709551616.0; }
"""

# All the threads of a block hold the same Twister, whose words are shared. Thread t deals with word t.
_TWISTER = """
constexpr int WORDS = 312, SHIFT = 156;

INLINE Bits mixed(Bits high, Bits low, Bits far) {
    Bits joined = (high & 0xFFFFFFFF80000000ull) | (low & 0x7FFFFFFFull);
    return far ^ joined >> 1 ^ (joined & 1 ? 0xB5026F5AA96619E9ull : 0);
}

struct Twister {
    Bits *words, *spare, drawn;
    int next;

    __device__ Twister(const Bits* state, Bits* room) : words(room), spare(room + WORDS), drawn(state[0]) {
        next = int((drawn + WORDS - 1) % WORDS) + 1;
        if (threadIdx.x < WORDS) words[threadIdx.x] = state[1 + threadIdx.x];
        __syncthreads();
    }

    // Sees to it that words[next] is still to be drawn.
    __device__ void refill() {
        if (next < WORDS) return;
        Bits* old = words;
        int t = threadIdx.x;
        if (t < WORDS) {
            int i = t < SHIFT ? t : t - SHIFT;
            Bits word = mixed(old[i], old[i + 1], old[i + SHIFT]);
            if (t >= SHIFT) word = mixed(old[t], t + 1 < WORDS ? old[t + 1] : mixed(old[0], old[1], old[SHIFT]), word);
            spare[t] = word;
        }
        words = spare, spare = old, next = 0;
        __syncthreads();
    }

    // How many draws come before this thread's word, or -1 if it has none.
    __device__ int turn() const { return threadIdx.x < WORDS && int(threadIdx.x) >= next ? threadIdx.x - next : -1; }

    __device__ void pass(int count) { next += count, drawn += count; }

    __device__ void save(Bits* state) const {
        if (threadIdx.x < WORDS) state[1 + threadIdx.x] = words[threadIdx.x];
        if (threadIdx.x == 0) state[0] = drawn;
    }
};

#define OPEN_TWISTER __shared__ Bits room[2 * WORDS]; Twister twister(state, room)
"""

_WORDS = """
OPEN_TWISTER;
for (Index done = 0, total = COUNT; done < total;) {
    twister.refill();
    int turn = twister.turn(), taken = int(smaller(total - done, Index(WORDS - twister.next)));
    if (KEEPS && turn >= 0 && turn < taken) words[done + turn] = twister.words[threadIdx.x];
    twister.pass(taken), done += taken;
}
if (ADVANCES) twister.save(state);
"""

_NUMBERS = {
    _UNIFORM: "result[i] = real(unit(words[i]));",
    _GUMBEL: "result[i] = real(-log(-log1p(-unit(words[i]))));",
    _DROPOUT_MASK: "result[i] = *rate > 0 ? truth(real(unit(words[i])) > real(*rate)) * real(1 / (1 - *rate)) : one;",
}

# A normal number takes a varying count of words. So every word is tried as the first of one, as in distributions.pxi.
_TRY_NORMALS = """
Index next = i;
auto draw = [&]() { return next < available ? words[next++] : 0; };
double x;
Bits word;
for (bool is_found = false; !is_found && next < available;) {
    word = tempered(draw());
    int layer = word >> 1 & 127;
    x = EDGES[layer] * (Index((word & ~2048ull) >> 8) * (256 / 18446744073709551616.0));
    is_found = x < EDGES[layer + 1];
    while (!is_found && layer == 0 && next < available) {
        x = -log(1 - unit(draw())) / EDGES[1];
        is_found = -2 * log(1 - unit(draw())) > x * x;
        x += EDGES[1];
    }
    if (!is_found) is_found = HEIGHTS[layer] + unit(draw()) * (HEIGHTS[layer + 1] - HEIGHTS[layer]) < exp(-x * x / 2);
}
numbers[i] = real(word & 1 ? x : -x), lengths[i] = int(next - i);
"""

# Each thread follows the lengths through a stretch of its own, from where the previous thread left off. Walks from
# different starts soon meet, so a few rounds settle those places. CNTK draws normal numbers in pairs.
_PICK_NORMALS = """
__shared__ Index exits[1024];
Index stretch = (available + 1023) / 1024, start = threadIdx.x * stretch, stop = smaller(start + stretch, available);
Index met = 0, total, at;
for (Index changed = 1; changed;) {
    for (at = start, met = 0; at < stop; at += lengths[at]) met++;
    exits[threadIdx.x] = at;
    __syncthreads();
    Index entry = threadIdx.x ? exits[threadIdx.x - 1] : 0;
    changed = block_fold(Index(entry != start && smaller(entry, start) < available), Plus());
    start = entry;
}
Index number = block_prefix(met, total);
for (at = start; at < stop; at += lengths[at], number++) {
    if (number < count) result[number] = numbers[at];
    if (number == count + count % 2) *used = at;
}
"""

_RUNNING_TOTALS = """
__shared__ double parts[1024];
Index stretch = (count + 1023) / 1024, start = threadIdx.x * stretch, stop = smaller(start + stretch, count);
auto is_fit = [](real weight) { return weight >= 0 && weight < INFINITE; };
double total = 0, before = 0;
for (Index i = start; i < stop; i++) total += is_fit(weights[i]) ? weights[i] : one;
parts[threadIdx.x] = total;
__syncthreads();
for (unsigned t = 0; t < threadIdx.x; t++) before += parts[t];
total = 0;
for (Index i = start; i < stop; i++) {
    bool was_finite = before + total < INFINITE;
    total += is_fit(weights[i]) ? weights[i] : one;
    result[i] = before + total;
    bool is_wrong = (was_finite && result[i] == INFINITE) || (i == count - 1 && result[i] == 0);
    if (is_wrong || !is_fit(weights[i])) refuse(fault, weights[i]);
}
"""

_CLASSES = """
INLINE Index weighted_class(const real* totals, Index classes, Bits word) {
    double target = unit(word) * totals[classes - 1];
    Index first = 0;
    for (Index half; (half = classes / 2); classes -= half) first += totals[first + half - 1] < target ? half : 0;
    return first;
}
"""

# `firsts` holds the earliest try that drew each class. A try counts if it is that one.
_DISTINCT = """
__shared__ int needed;
OPEN_TWISTER;
Index possible = 0, all_tries = 0;
for (Index i = threadIdx.x; i < classes; i += blockDim.x) possible += totals[i] > (i ? totals[i - 1] : zero);
bool gives_up = block_fold(possible, Plus()) < count;
for (int experiment = 0; experiment < EXPERIMENTS && !gives_up; experiment++) {
    for (Index i = threadIdx.x; i < classes; i += blockDim.x) firsts[i] = ~0ull;
    Index tries = 0;
    for (Index found = 0, fresh; found < count && !gives_up; found += fresh) {
        twister.refill();
        __syncthreads();
        int turn = twister.turn();
        Index drawn = turn < 0 ? 0 : weighted_class(totals, classes, twister.words[threadIdx.x]);
        if (turn >= 0) atomicMin(firsts + drawn, Bits(tries + turn));
        if (threadIdx.x == 0) needed = WORDS - twister.next;
        __syncthreads();
        bool is_new = turn >= 0 && atomicMin(firsts + drawn, ~0ull) == Bits(tries + turn);
        Index place = found + block_prefix(is_new, fresh);
        if (is_new && place < count) result[place] = real(drawn);
        if (is_new && place == count - 1) needed = turn + 1;
        __syncthreads();
        twister.pass(needed), tries += needed;
        gives_up = tries > (1 << 24) + 1024 * count + 1;
    }
    all_tries += tries;
}
if (gives_up) {
    for (Index i = threadIdx.x; i < count; i += blockDim.x) result[i] = 0;
    refuse(fault, double(count));
    return;
}
if (EXPERIMENTS > 1 && threadIdx.x == 0) result[0] = real(all_tries) / real(EXPERIMENTS);
twister.save(state);
"""


def _twist(call: Call, words: Pointer, count: str, keeps: bool = True, advances: bool = True, **others: Any) -> Action:
    """Draw as many words as the expression `count` says."""
    return launch(
        "twist",
        _WORDS.replace("COUNT", count),
        blocks=1,
        threads=_TWISTING_THREADS,
        helpers=_TWISTER,
        constants={"KEEPS": keeps, "ADVANCES": advances},
        state=call.operands[1].pointer("Bits"),
        words=words,
        **others,
    )


def _normal(call: Call, result: Pointer, count: Number) -> list[Action]:
    # A number takes 1.04 words on average. The chance that these are too few is below 1e-100.
    available = count + count // 8 + 512
    words, used = call.scratch("Bits", available), call.scratch("Index", 1)
    tried = {"numbers": call.scratch("real", available), "lengths": call.scratch("int", available)}
    tables = "".join(
        f"__device__ const double {name}[] = {{{', '.join(map(repr, table))}}};\n"
        for name, table in zip(("EDGES", "HEIGHTS"), ziggurat(), strict=True)
    )
    picked: dict[str, Any] = {"result": result, "count": count, "used": used, "available": available, **tried}
    return [
        _twist(call, words, "available", advances=False, available=available),
        each("try_normals", _TRY_NORMALS, available, helpers=_UNIT + tables, words=words, available=available, **tried),
        launch("pick_normals", _PICK_NORMALS, blocks=1, threads=1024, helpers=PLUS, **picked),
        _twist(call, words, "*used", keeps=False, used=used),
    ]


@recipe("draw")
def draw(call: Call) -> list[Action]:
    (result, _, *rates), [distribution] = call.operands, call.options
    if distribution == _NORMAL:
        return _normal(call, result.pointer(), result.elements)
    rate: dict[str, Any] = {"rate": rates[0].pointer("const double")} if rates else {}
    words = call.scratch("Bits", result.elements)
    return [
        _twist(call, words, "*rate > 0 ? size : 0" if rate else "size", size=result.elements, **rate),
        each(
            "draw", _NUMBERS[distribution], result.elements, helpers=_UNIT, result=result.pointer(), words=words, **rate
        ),
    ]


@recipe("running_totals")
def running_totals(call: Call) -> list[Action]:
    result, weights = call.operands
    arguments = {"result": result.pointer(), "weights": weights.pointer("const real"), "count": result.elements}
    return [launch("running_totals", _RUNNING_TOTALS, blocks=1, threads=1024, fault=call.fault(), **arguments)]


@recipe("weighted_draw")
def weighted_draw(call: Call) -> list[Action]:
    (result, state, totals, firsts), [sampling] = call.operands, call.options
    arguments: dict[str, Any] = {"result": result.pointer(), "totals": totals.pointer("const real")}
    arguments |= {"classes": totals.size, "helpers": PLUS + _UNIT + _TWISTER + _CLASSES}
    if sampling == _WITH_DUPLICATES:
        words, body = call.scratch("Bits", result.size), "result[i] = real(weighted_class(totals, classes, words[i]));"
        twist = _twist(call, words, "size", size=result.size)
        return [twist, each("weighted_draw", body, result.size, words=words, **arguments)]
    arguments |= {"state": state.pointer("Bits"), "firsts": firsts.pointer("Bits"), "count": result.size}
    arguments["constants"] = {"EXPERIMENTS": _SAMPLING_EXPERIMENTS if sampling == _MEAN_TRIES else 1}
    return [launch("draw_distinct", _DISTINCT, blocks=1, threads=_TWISTING_THREADS, fault=call.fault(), **arguments)]
