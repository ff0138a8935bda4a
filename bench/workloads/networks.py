"""Dense, sparse and recurrent networks through CNTK's API, and the data that every peer gets for them."""

import itertools

import numpy as np
import scipy.sparse as sp

from workloads import cntk_api, uniform

WORDS, EMBEDDING, SLOTS = 943, 150, 129


def dense_data(sizes, batch, dtype="float32"):
    return uniform(batch, sizes[0], dtype=dtype), np.random.RandomState(0).randint(sizes[-1], size=batch)


def sparse_data(features, entries, classes, batch):
    """Sixteen minibatches, each a matrix of column numbers and the labels."""
    random = np.random.RandomState(0)
    return [
        (np.sort(random.randint(features, size=(batch, entries))), random.randint(classes, size=batch))
        for _ in range(16)
    ]


def sequence_data(batch, shortest, longest, classes):
    """The lengths, longest first, and each sequence's labels."""
    random = np.random.RandomState(0)
    lengths = sorted(random.randint(shortest, longest + 1, batch).tolist(), reverse=True)
    return lengths, [random.randint(classes, size=length) for length in lengths]


def words_of(lengths):
    random = np.random.RandomState(1)
    return [random.randint(WORDS, size=length) for length in lengths]


def padded(sequences, value):
    """Steps first."""
    longest = max(map(len, sequences))
    widths = [[(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1) for x in sequences]
    return np.stack([np.pad(x, width, constant_values=value) for x, width in zip(sequences, widths)], 1)


def one_hot(C, sequences, classes, dtype="float32"):
    return C.Value.one_hot([sequence.tolist() for sequence in sequences], classes, np.dtype(dtype).type)


def stepper(C, model, labels, learner, minibatches):
    trainer = C.Trainer(model, (C.cross_entropy_with_softmax(model, labels), None), [learner])
    minibatches = itertools.cycle(minibatches)
    return lambda: trainer.train_minibatch(next(minibatches))


def perceptron(C, sizes, activation):
    x = C.input_variable(sizes[0])
    hidden = [C.layers.Dense(size, getattr(C, activation)) for size in sizes[1:-1]]
    return x, C.layers.Sequential([*hidden, C.layers.Dense(sizes[-1])])(x)


def train_dense(peer, sizes, activation, batch, dtype):
    C = cntk_api(peer)
    with C.default_options(dtype=np.dtype(dtype).type):
        x, model = perceptron(C, sizes, activation)
        y = C.input_variable(sizes[-1])
    features, labels = dense_data(sizes, batch, dtype)
    minibatch = {x: features, y: np.eye(sizes[-1], dtype=dtype)[labels]}
    return stepper(C, model, y, C.momentum_sgd(model.parameters, 0.001, 0.9), [minibatch])


def evaluate_dense(peer, sizes, activation, batch):
    x, model = perceptron(cntk_api(peer), sizes, activation)
    arguments = {x: dense_data(sizes, batch)[0]}
    return lambda: model.eval(arguments)


def train_sparse(peer, features, entries, hidden, classes, batch):
    C = cntk_api(peer)
    x, y = C.input_variable(features, is_sparse=True), C.input_variable(classes)
    model = C.layers.Dense(classes)(C.relu(C.layers.Embedding(hidden)(x)))
    values, offsets = np.ones(batch * entries, np.float32), np.arange(batch + 1) * entries
    minibatches = [
        {x: sp.csr_matrix((values, columns.ravel(), offsets), (batch, features)), y: np.eye(classes, dtype="f")[labels]}
        for columns, labels in sparse_data(features, entries, classes, batch)
    ]
    return stepper(C, model, y, C.sgd(model.parameters, 0.001), minibatches)


def tagger(C, cell, width, depth, directions):
    x = C.sequence.input_variable(WORDS, is_sparse=True)
    hidden = C.layers.Embedding(EMBEDDING)(x)
    for _ in range(depth):
        runs = [C.layers.Recurrence(getattr(C.layers, cell)(width), bool(back))(hidden) for back in range(directions)]
        hidden = C.splice(*runs) if directions > 1 else runs[0]
    return x, C.layers.Dense(SLOTS)(hidden)


def train_tagger(peer, cell, width, depth, directions, batch, dtype):
    C = cntk_api(peer)
    with C.default_options(dtype=np.dtype(dtype).type):
        (x, model), y = tagger(C, cell, width, depth, directions), C.sequence.input_variable(SLOTS, is_sparse=True)
    lengths, labels = sequence_data(batch, 4, 24, SLOTS)
    minibatch = {x: one_hot(C, words_of(lengths), WORDS, dtype), y: one_hot(C, labels, SLOTS, dtype)}
    if peer == "cntk":
        # The original's Adam refuses sparse gradients.
        learners = C.adam([p for p in model.parameters if p.name != "E"], 0.001, 0.9), C.sgd([model.E], 0.001)
        trainer = C.Trainer(model, (C.cross_entropy_with_softmax(model, y), None), list(learners))
        return lambda: trainer.train_minibatch(minibatch)
    return stepper(C, model, y, C.adam(model.parameters, 0.001, 0.9), [minibatch])


def evaluate_tagger(peer, cell, width, depth, directions, lengths):
    C = cntk_api(peer)
    x, model = tagger(C, cell, width, depth, directions)
    arguments = {x: one_hot(C, words_of(lengths), WORDS)}
    return lambda: model.eval(arguments)


def train_peephole(peer, inputs, cells, projection, classes, batch):
    C = cntk_api(peer)
    x, y = C.sequence.input_variable(inputs), C.sequence.input_variable(classes, is_sparse=True)
    model = C.layers.Dense(classes)(C.layers.Recurrence(C.layers.LSTM(projection, cells, use_peepholes=True))(x))
    lengths, labels = sequence_data(batch, 20, 80, classes)
    minibatch = {x: [uniform(length, inputs) for length in lengths], y: one_hot(C, labels, classes)}
    return stepper(C, model, y, C.sgd(model.parameters, 0.001), [minibatch])
