"""Attention, decoding, CTC and derived axes through CNTK's API. Minibatches differ in their lengths."""

import itertools

import numpy as np

from workloads import cntk_api, uniform
from workloads.networks import one_hot, stepper


def word_lists(batch, shortest, longest, words, seed):
    random = np.random.RandomState(seed)
    return [random.randint(words, size=length) for length in random.randint(shortest, longest + 1, batch)]


def cycling(function, minibatches):
    minibatches = itertools.cycle(minibatches)
    return lambda: function(next(minibatches))


def translator(C, words, width, attention_dim):
    L = C.layers
    encode = L.Sequential([L.Embedding(width), L.Recurrence(L.LSTM(width))])
    embed, attend, cell, read_out = L.Embedding(width), L.AttentionModel(attention_dim), L.LSTM(width), L.Dense(words)

    @C.Function
    def decode(history, source):
        encoded = encode(source)

        @C.Function
        def step(h, c, x):
            return cell(h, c, C.splice(x, attend(encoded.outputs[0], h)))

        return read_out(L.Recurrence(step)(embed(history)))

    source, target = (C.sequence.input_variable(words, is_sparse=True, sequence_axis=C.Axis(name)) for name in "st")
    return decode, source, target, decode(target, source)


def train_attention(peer, words, width, attention_dim, batch, longest):
    C = cntk_api(peer)
    _, source, target, model = translator(C, words, width, attention_dim)
    minibatches = [
        {x: one_hot(C, word_lists(batch, 4, longest, words, 2 * seed + side), words) for side, x in enumerate(pair)}
        for seed, pair in enumerate([(source, target)] * 4)
    ]
    return stepper(C, model, target, C.sgd(model.parameters, 0.001), minibatches)


def decode_greedily(peer, words, width, attention_dim, batch, longest):
    C = cntk_api(peer)
    decode = translator(C, words, width, attention_dim)[0]

    @C.Function
    @C.layers.Signature(C.layers.SequenceOver[C.Axis("s")][C.layers.SparseTensor[words]])
    def generate(x):
        unfold = C.layers.UnfoldFrom(lambda word: decode(word, x) >> C.hardmax, lambda word: word[1], 1.5)
        return unfold(initial_state=C.constant(np.eye(words, dtype="f")[0]), dynamic_axes_like=x)

    return cycling(generate.eval, [one_hot(C, word_lists(batch, 4, longest, words, seed), words) for seed in range(4)])


def ctc_data(classes, batch, frames):
    """Scores, and a label for every eighth frame. The last class is the blank."""
    labels = word_lists(batch, frames // 16, frames // 8, classes - 1, 0)
    return [uniform(8 * len(some), classes) for some in labels], labels


def ctc_gradient(peer, classes, batch, frames):
    C = cntk_api(peer)
    x, y = C.sequence.input_variable(classes), C.sequence.input_variable(classes)
    bias, (scores, labels) = C.parameter(classes), ctc_data(classes, batch, frames)
    marked = [np.eye(classes, dtype="f")[some.repeat(8)] for some in labels]
    for one in marked:
        one[::8] *= 2
    loss = C.forward_backward(C.labels_to_graph(y), x + bias, classes - 1)
    data = {x: C.Value.create(x, scores), y: C.Value.create(y, marked)}
    return lambda: loss.grad(data, [bias])


def select_steps(peer, width, batch, longest):
    C = cntk_api(peer)
    x = C.sequence.input_variable(width)
    chosen = C.sequence.gather(x, C.element_max(C.greater(x[0], 0), C.sequence.is_first(x)))
    pooled = C.sequence.reduce_sum(C.sequence.softmax(chosen) * chosen) + C.sequence.reduce_max(
        C.sequence.slice(x, 1, 0)
    )
    lists = [word_lists(batch, 4, longest, 2, seed) for seed in range(4)]
    return cycling(pooled.eval, [C.Value.create(x, [uniform(len(some), width) for some in one]) for one in lists])


def train_stack(peer, kind, inputs, width, depth, batch, longest):
    C = cntk_api(peer)
    x, y = C.sequence.input_variable(inputs), C.sequence.input_variable(2 * width, is_sparse=True)
    weights = C.parameter((C.InferredDimension, width), C.glorot_uniform())
    labels = word_lists(batch, 4, longest, 2 * width, 0)
    minibatch = {x: [uniform(len(some), inputs) for some in labels], y: one_hot(C, labels, 2 * width)}
    return stepper(
        C, C.optimized_rnnstack(x, weights, width, depth, True, kind), y, C.sgd([weights], 0.001), [minibatch]
    )
