"""Single operations and small layers through CNTK's API. The peers' modules have the same cases."""

import numpy as np

from workloads import cntk_api, uniform

# Each takes a batch of vectors.
ON_VECTORS = {
    "relu": lambda C, x: C.relu(x),
    "tanh": lambda C, x: C.tanh(x),
    "selu": lambda C, x: C.selu(x),
    "sin": lambda C, x: C.sin(x),
    "pow": lambda C, x: C.pow(x + 2, 1.5),
    "log of 1 + exp": lambda C, x: C.log(1 + C.exp(x)),
    "select": lambda C, x: C.element_select(C.greater(x, 0.5), x, x * x),
    "softmax": lambda C, x: C.softmax(x),
    "reduce_sum": lambda C, x: C.reduce_sum(x, -1),
    "reduce_max": lambda C, x: C.reduce_max(x, -1),
    "reduce_l2": lambda C, x: C.reduce_l2(x, -1),
    "layer normalization": lambda C, x: C.layers.LayerNormalization()(x),
    "slice and splice": lambda C, x: C.splice(x[7:], x[:7]),
    "top_k": lambda C, x: C.top_k(x, 10),
    "normal": lambda C, x: C.random.normal_like(x),
}
# Each takes a batch of images, channels first.
ON_IMAGES = {
    "softmax over channels": lambda C, x: C.softmax(x, 0),
    "mean over channels": lambda C, x: C.reduce_mean(x, 0),
    "argmax over channels": lambda C, x: C.argmax(x, 0),
    "transpose": lambda C, x: C.transpose(x, (1, 2, 0)),
    "reflect pad": lambda C, x: C.pad(x, [(0, 0), (2, 2), (2, 2)], C.ops.REFLECT_PAD),
    "depth_to_space": lambda C, x: C.depth_to_space(x, 2),
    "max pooling": lambda C, x: C.layers.MaxPooling((3, 3), 2)(x),
    "average pooling": lambda C, x: C.layers.AveragePooling((2, 2), 2)(x),
    "convolution": lambda C, x: C.layers.Convolution2D(3, x.shape[0], pad=True, bias=False)(x),
    "transposed convolution": lambda C, x: C.layers.ConvolutionTranspose2D(3, x.shape[0], strides=2, bias=False)(x),
}


def indices(count, limit):
    return np.random.RandomState(0).randint(limit, size=count)


def applied(C, case, shape):
    x = C.input_variable(tuple(shape[1:]), needs_gradient=True)
    return x, {**ON_VECTORS, **ON_IMAGES}[case](C, x)


def evaluate(peer, case, shape):
    x, function = applied(cntk_api(peer), case, shape)
    arguments = {x: uniform(*shape)}
    return lambda: function.eval(arguments)


def differentiate(peer, case, shape):
    """Gives the result, and the operand's gradient for a given gradient of the result."""
    C = cntk_api(peer)
    x, function = applied(C, case, shape)
    given = C.input_variable(function.shape)
    root, arguments = (
        C.combine([function * given, function]),
        {x: uniform(*shape), given: uniform(shape[0], *function.shape)},
    )
    wanted = {"wrt": [x], "outputs": [function.output], "grad_root": root.outputs[0]}
    return lambda: root.grad(arguments, **wanted)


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
