"""User functions, and building and cloning graphs, through CNTK's API."""

import numpy as np

from workloads import cntk_api, uniform


def train_user_sigmoid(api, width, batch):
    C = cntk_api(api)

    class Sigmoid(C.functions.UserFunction):
        def infer_outputs(self):
            x = self.inputs[0]
            return [C.output_variable(x.shape, x.dtype, x.dynamic_axes)]

        def forward(self, x, device=None, outputs_to_retain=None):
            y = 1 / (1 + np.exp(-x))
            return y, y

        def backward(self, y, gradient):
            return gradient * y * (1 - y)

    y = x = C.input_variable(width)
    for _ in range(3):
        y = C.user_function(Sigmoid([C.layers.Dense(width)(y)]))
    loss = C.reduce_mean(y)
    trainer, data = C.Trainer(None, (loss, None), C.sgd(loss.parameters, 1e-4)), {x: uniform(batch, width)}
    return lambda: trainer.train_minibatch(data)


def build(api, depth):
    C = cntk_api(api)
    return lambda: C.layers.For(range(depth), lambda: C.layers.Dense(8, activation=C.relu))(C.input_variable(8))


def clone(api, depth):
    model = build(api, depth)()
    for parameter in model.parameters:
        parameter.value = np.ones(parameter.shape, np.float32)
    return lambda: model.clone("clone")
