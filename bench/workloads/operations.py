"""Single operations and small layers through CNTK's API. `operations_torch` has the same cases."""

import numpy as np

from workloads import cntk_api, uniform


def indices(count, limit):
    return np.random.RandomState(0).randint(limit, size=count)


def evaluate(peer, case, shape):
    C = cntk_api(peer)
    x = C.input_variable(tuple(shape[1:]))
    function = {
        "top_k": lambda: C.top_k(x, 10),
        "layer normalization": lambda: C.layers.LayerNormalization()(x),
        "selu": lambda: C.selu(x),
        "sin": lambda: C.sin(x),
        "pow": lambda: C.pow(x + 2, 1.5),
        "reduce_l2": lambda: C.reduce_l2(x, -1),
        "argmax": lambda: C.argmax(x, 0),
        "softmax": lambda: C.softmax(x, 0),
        "reflect pad": lambda: C.pad(x, [(0, 0), (2, 2), (2, 2)], C.ops.REFLECT_PAD),
        "depth_to_space": lambda: C.depth_to_space(x, 2),
        "normal": lambda: C.random.normal_like(x),
    }[case]()
    arguments = {x: uniform(*shape)}
    return lambda: function.eval(arguments)


def sgd_step(C, loss, minibatch):
    trainer = C.Trainer(None, (loss, None), [C.sgd(loss.parameters, 0.001)])
    return lambda: trainer.train_minibatch(minibatch)


def train_residual(peer, width, batch):
    C = cntk_api(peer)
    L, x = C.layers, C.input_variable(width)
    blocks = L.For(
        range(3), lambda: L.ResNetBlock(L.Sequential([L.LayerNormalization(), L.Dense(width, C.relu), L.Dropout(0.3)]))
    )
    return sgd_step(C, C.reduce_l2(blocks(x)), {x: uniform(batch, width)})


def train_lookup(peer, how, words, width, batch):
    C = cntk_api(peer)
    x, table = C.input_variable(()), C.parameter((words, width), C.uniform(1))
    rows = C.gather(table, x) if how == "gather" else C.times(C.one_hot(x, words, True), table)
    return sgd_step(C, C.reduce_sum(rows * rows), {x: indices(batch, words).astype(np.float32)})


def train_nce(peer, words, width, batch):
    C = cntk_api(peer)
    x, y = C.input_variable(width), C.input_variable(words, is_sparse=True)
    weights, biases = C.parameter((words, width), C.uniform(0.1)), C.parameter((words, 1))
    loss = C.nce_loss(weights, biases, x, y, np.ones(words, np.float32), 64)
    return sgd_step(C, loss, {x: uniform(batch, width), y: C.Value.one_hot(indices(batch, words).tolist(), words)})
