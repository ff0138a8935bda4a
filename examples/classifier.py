"""Tells three interleaved spirals apart, with `Function.train`. Run it with `cntkpy run classifier.py`."""

import cntk as C
import numpy as np

ARMS = 3
random = np.random.RandomState(0)


def spirals(count):
    arms, radii = random.randint(ARMS, size=count), random.uniform(0.3, 3, count)
    angles = 2 * np.pi * arms / ARMS + 1.5 * radii + random.normal(0, 0.2, count)
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)
    return points.astype(np.float32), np.eye(ARMS, dtype=np.float32)[arms]


point, arm = C.input_variable(2), C.input_variable(ARMS)
with C.layers.default_options(activation=C.tanh):
    model = C.layers.Sequential([C.layers.Dense(32), C.layers.Dense(32), C.layers.Dense(ARMS, activation=None)])
scores = model(point)
criterion = C.combine([C.cross_entropy_with_softmax(scores, arm), C.classification_error(scores, arm)])

learner = C.momentum_sgd(scores.parameters, lr=[(4, 0.3), (1, 0.1)], momentum=0.9)
printer = C.logging.ProgressPrinter(tag="Training", num_epochs=6)
criterion.train(spirals(2000), minibatch_size=25, parameter_learners=[learner], callbacks=[printer], max_epochs=6)
criterion.test(spirals(500), callbacks=[printer])
