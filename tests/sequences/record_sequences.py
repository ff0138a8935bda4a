"""Cases whose results are compared with CNTK 2.7's. Run there, it writes recorded_sequences.json.

It must run on Python 3.6. Each case gives a function and its data; recorded are its values and gradients.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "io"))
RECORD = Path(__file__).with_name("recorded_sequences.json")


def normal(lengths, size, seed=0):
    random = np.random.RandomState(seed)
    return [random.randn(length, size).astype("f") for length in lengths]


def one_hot(sequences, size):
    return [np.eye(size, dtype="f")[list(sequence)] for sequence in sequences]


def sequence(C, size, axis="defaultDynamicAxis", needs_gradient=True):
    return C.sequence.input_variable(size, needs_gradient=needs_gradient, sequence_axis=C.Axis(axis))


def on_one_input(layer):
    def case(C):
        x = sequence(C, 2)
        return layer(C, C.layers)(x), {x: normal([4, 1, 3], 2)}

    return case


def decoder(C, attention):
    L = C.layers
    encode, cell, read_out = L.Recurrence(L.GRU(3)), L.LSTM(3), L.Dense(4, input_rank=1)

    @C.Function
    def decode(history, source):
        encoded = encode(source)

        @C.Function
        def step(h, c, x):
            return cell(h, c, C.splice(x, attention(encoded.outputs[0], h)))

        return read_out(L.Recurrence(step)(history))

    return decode


def attending(**options):
    def case(C):
        source, target = sequence(C, 2, "source"), sequence(C, 4, "target")
        model = decoder(C, C.layers.AttentionModel(5, **options))(target, source)
        return model, {source: normal([4, 1, 3], 2), target: normal([2, 3, 2], 4)}

    return case


def attention_weights(C):
    source, target = sequence(C, 2, "source"), sequence(C, 3, "target")
    model = C.layers.AttentionModel(5)(source, target)
    return C.square(C.combine([model.attention_weights.output])), {source: normal([4, 1], 2), target: normal([2, 3], 3)}


def greedy(C):
    source, decode = sequence(C, 2, "source"), decoder(C, C.layers.AttentionModel(5))
    decode(sequence(C, 4, "target"), source)

    @C.Function
    @C.layers.Signature(C.layers.SequenceOver[C.Axis("source")][C.layers.Tensor[2]])
    def generate(x):
        unfold = C.layers.UnfoldFrom(lambda word: decode(word, x) >> C.hardmax, lambda word: word[3], 1.5)
        return unfold(initial_state=C.constant(np.eye(4, dtype="f")[0]), dynamic_axes_like=x)

    return generate, {generate.arguments[0]: [3 * x for x in normal([4, 1, 3, 5], 2)]}, False


def ctc(delay):
    def case(C):
        labels, scores = sequence(C, 4, needs_gradient=False), sequence(C, 4)
        frames = one_hot([[0, 0, 0, 1, 1, 1, 1, 1, 2, 2], [1, 1, 0], [2, 2, 2, 2, 2, 0, 0]], 4)
        for one, starts in zip(frames, [[0, 3, 6, 8], [0, 2], [0, 3, 5]]):  # noqa: B905
            one[starts] *= 2
        data = {labels: frames, scores: normal([10, 3, 7], 4)}
        return C.forward_backward(C.labels_to_graph(labels), scores, 3, delay), data

    return case


def edits(*options):
    def case(C):
        a, b, lengths = sequence(C, 4), sequence(C, 4), [30, 9, 1, 17]
        return C.edit_distance_error(a, b, *options), {a: normal(lengths, 4), b: normal(lengths, 4, 1)}, False

    return case


def ranking(name):
    def case(C):
        score, gain, group = C.input_variable(1, needs_gradient=True), C.input_variable(1), C.input_variable(1)
        data = {score: normal([12], 1)[0].round(), gain: [7, 3, 1, 0, 0, 0, 0, 15, 2, 0, 1, 0], group: [4] * 5}
        data[group] += [2, 2, 4, 4, 4, 9, 9]
        data = {key: np.array(value, "f").reshape(-1, 1) for key, value in data.items()}
        return getattr(C, name)(score, gain, group), data, name == "lambda_rank"

    return case


def negative_samples(C):
    x, y = (C.input_variable(3, needs_gradient=True) for _ in range(2))
    return C.cosine_distance_with_negative_samples(x, y, 2, 3), {x: normal([5], 3)[0], y: normal([5], 3, 1)[0]}


LATTICES = [
    (
        [0, 3, 4, 8],
        [
            (0, 1, 0, -1.0, [(1, 3)]),
            (0, 1, 0, -0.5, [(2, 2), (0, 1)]),
            (0, 2, 0, -2.0, [(1, 2), (2, 2), (0, 0)]),
            (1, 3, 0, -0.2, [(3, 5)]),
            (2, 3, 0, -0.7, [(2, 4)]),
            (2, 3, 0, -0.1, [(1, 4)]),
        ],
    ),
    ([0, 4], [(0, 1, 0, -1.0, [(3, 4)]), (0, 1, 0, -1.5, [(1, 4)])]),
]
STATES = [[1, 1, 2, 2, 3, 3, 4, 4], [1, 2, 2, 2]]


def lattice(C, utterances=(0,), **options):
    from speech_files import lattice_bytes

    files = {
        "symlist": "sp\na\nb\nsil\n",
        "tying": "sp t1 s0\na t2 s1 s2\nb t2 s3 s4\nsil t3 s0 s5 s0\n",
        "states": "".join(f"s{state}\n" for state in range(6)),
        "transitions": "t1 1 .7 .3 .6 .4\nt2 2 1 0 0 .5 .5 0 0 .8 .2\nt3 3 1 0 0 0 .4 .4 .2 0 0 .7 .3 0 .1 0 .6 .3\n",
    }
    folder = Path(options.pop("folder", None) or tempfile.mkdtemp())
    for name, text in files.items():
        (folder / name).write_text(text)
    labels, scores, words = sequence(C, 6, needs_gradient=False), sequence(C, 6), sequence(C, 1, "bytes", False)
    paths = [str(folder / name) for name in files]
    data = {
        labels: one_hot([STATES[number] for number in utterances], 6),
        scores: [normal([len(STATES[number])], 6, number)[0] for number in utterances],
        words: [np.frombuffer(lattice_bytes(2, *LATTICES[number]), "f").reshape(-1, 1).copy() for number in utterances],
    }
    settings = {"seqGammarAMF": 2.0, "seqGammarLMF": 3.0, "seqGammarWordPen": -0.4, **options}
    return C.lattice_sequence_with_softmax(labels, scores, scores - 1, words, *paths, **settings), data


CASES = {
    "delay": on_one_input(lambda C, L: L.Delay(-2, 0.5)),
    "window": on_one_input(lambda C, L: L.PastValueWindow(3, -2) >> C.element_times),
    "window backwards": on_one_input(lambda C, L: L.PastValueWindow(2, -3, True) >> C.plus),
    "peepholes": on_one_input(
        lambda C, L: L.Recurrence(L.LSTM(2, 3, use_peepholes=True, enable_self_stabilization=True), True, (0.1, 0.2))
    ),
    "fold": on_one_input(lambda C, L: L.Fold(L.LSTM(3), return_full_state=True) >> C.splice),
    "gru": on_one_input(lambda C, L: L.Fold(L.GRU(3, enable_self_stabilization=True), True, 0.3)),
    "unit": on_one_input(lambda C, L: L.Recurrence(L.RNNStep(3, activation=C.tanh))),
    "from a sequence": on_one_input(
        lambda C, L: lambda x: L.RecurrenceFrom(L.GRU(2))(L.Recurrence(C.plus)(x), C.sequence.slice(x, -2, 0))
    ),
    "unfold": on_one_input(
        lambda C, L: lambda x: L.UnfoldFrom(lambda s: (s + 1, C.tanh(s)), None, 2.5)(C.sequence.last(x), x)
    ),
    "attention": attending(),
    "attention over a window": attending(attention_span=3, attention_axis=-3),
    "attention weights": attention_weights,
    "greedy": greedy,
    "ctc": ctc(-1),
    "ctc, delay 0": ctc(0),
    "edits": edits(),
    "edits with penalties": edits(3, 1, 2),
    "edits squashed": edits(1, 0, 1, True, [2]),
    "lambda rank": ranking("lambda_rank"),
    "ndcg": ranking("ndcg_at_1"),
    "negative samples": negative_samples,
    # On a CPU the original's gradient is always zero.
    "lattice": lambda C: (*lattice(C), False),
    "second lattice": lambda C: (*lattice(C, (1,)), False),
}


def results(C, name):
    """The shape, the values, then the gradients of the inputs. Parameters are set by their shape and name."""
    function, data, *rest = CASES[name](C)
    for parameter in function.parameters:
        seed = sum(map(ord, parameter.name + str(parameter.shape)))
        parameter.value = np.asarray(np.random.RandomState(seed).uniform(-1, 1, parameter.shape), "f")
    found = [function.eval(data)]
    if rest != [False]:
        found += [function.grad(data, [x]) for x in data if x.needs_gradient]
    flat = [np.concatenate([np.ravel(part) for part in (x if isinstance(x, list) else [x])]) for x in found]
    order = [[parameter.name, list(parameter.shape)] for parameter in function.parameters]
    return {
        "shape": list(function.shape),
        "parameters": order,
        "numbers": [[float(f"{n:.6g}") for n in x] for x in flat],
    }


if __name__ == "__main__":
    import itertools

    import cntk

    # What speech_files takes from newer versions of Python.
    itertools.pairwise = None
    import speech_files

    speech_files.zip = lambda *lists, strict: zip(*lists)  # noqa: B905
    lines = [f"{json.dumps(name)}: {json.dumps(results(cntk, name))}" for name in CASES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
