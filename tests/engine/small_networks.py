"""Networks that cntkpy and CNTK 2.7 both train, from equal weights on equal data.

Run on the original's interpreter, this file records the original's losses in small_networks.json.
"""

import json
import os

import numpy as np
import scipy.sparse as sp

STEPS = 50
RECORD = os.path.splitext(__file__)[0] + ".json"


def dense(C, random):
    x, y = C.input_variable(6), C.input_variable(3)
    model = C.layers.Sequential([C.layers.Dense(20, C.relu), C.layers.Dense(9, C.tanh), C.layers.Dense(3)])(x)

    def minibatch():
        features = random.normal(size=(random.randint(5, 20), 6)).astype("f")
        return {x: features, y: np.eye(3, dtype="f")[features[:, :3].argmax(1)]}

    rates = C.learning_parameter_schedule([0.3, 0.1], epoch_size=300)
    learner = C.adam(model.parameters, rates, 0.9, l2_regularization_weight=0.001)
    return C.cross_entropy_with_softmax(model, y), learner, minibatch


def sparse(C, random):
    x, y = C.input_variable(40, is_sparse=True), C.input_variable(2)
    model = C.layers.Dense(2)(C.sigmoid(C.layers.Embedding(8)(x)))

    def minibatch():
        count = random.randint(3, 9)
        features = (random.rand(count, 40) * (random.rand(count, 40) < 0.1)).astype("f")
        features[:, 0] = 1
        return {x: sp.csr_matrix(features), y: features.reshape(count, 2, 20).sum(2)}

    learner = C.momentum_sgd(model.parameters, 0.1, C.momentum_as_time_constant_schedule(30))
    return C.squared_error(model, y), learner, minibatch


def recurrent(C, random):
    x, y = C.sequence.input_variable(4), C.sequence.input_variable(4)
    forwards = C.layers.Recurrence(C.layers.LSTM(5, cell_shape=7, use_peepholes=True), initial_state=0.1)
    backwards = C.layers.Recurrence(C.layers.GRU(6), go_backwards=True)
    model = C.layers.Sequential([(forwards, backwards), C.splice, C.layers.Dense(4)])(x)

    def minibatch():
        sequences = [np.eye(4, dtype="f")[random.randint(4, size=n)] for n in random.randint(1, 9, size=5)]
        return {x: sequences, y: [np.roll(sequence, 1, 0) for sequence in sequences]}

    rate = C.learning_parameter_schedule_per_sample(0.05)
    learner = C.sgd(model.parameters, rate, gradient_clipping_threshold_per_sample=0.05)
    return C.cross_entropy_with_softmax(model, y), learner, minibatch


NETWORKS = {network.__name__: network for network in (dense, sparse, recurrent)}


def losses(C, name):
    random = np.random.RandomState(0)
    loss, learner, minibatch = NETWORKS[name](C, random)
    for parameter in sorted(loss.parameters, key=lambda parameter: (parameter.name, parameter.shape)):
        parameter.value = random.uniform(-0.5, 0.5, parameter.shape).astype("f")
    trainer, found = C.Trainer(None, (loss, None), [learner]), []
    for _ in range(STEPS):
        trainer.train_minibatch(minibatch())
        found.append(round(trainer.previous_minibatch_loss_average, 7))
    return found


if __name__ == "__main__":
    import cntk

    with open(RECORD, "w") as file:
        json.dump({name: losses(cntk, name) for name in NETWORKS}, file)
