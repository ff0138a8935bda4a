"""Recognises small drawings in noise, with a loop around a `Trainer`. Run it with `cntkpy run convolution.py`."""

import cntk as C
import numpy as np

SIDE = 16
DIAGONAL, MIDDLE, EDGES = np.eye(7), np.arange(7) == 3, np.arange(7) % 6 == 0
FIGURES = [np.maximum(DIAGONAL, DIAGONAL[::-1]), MIDDLE | MIDDLE[:, None], EDGES | EDGES[:, None], np.tri(7)]
random = np.random.RandomState(0)


def drawings(count):
    kinds, pictures = random.randint(len(FIGURES), size=count), random.normal(0, 0.4, (count, 1, SIDE, SIDE))
    for number, kind in enumerate(kinds):
        top, left = random.randint(SIDE - 6, size=2)
        pictures[number, 0, top : top + 7, left : left + 7] += FIGURES[kind]
    return {picture: pictures.astype(np.float32), figure: np.eye(len(FIGURES), dtype=np.float32)[kinds]}


def stage(channels):
    return [
        C.layers.Convolution2D((3, 3), channels, pad=True, bias=False),
        C.layers.BatchNormalization(map_rank=1, normalization_time_constant=200),
        C.relu,
        C.layers.MaxPooling((2, 2), strides=2),
    ]


picture, figure = C.input_variable((1, SIDE, SIDE)), C.input_variable(len(FIGURES))
model = C.layers.Sequential(
    [*stage(8), *stage(16), C.layers.GlobalMaxPooling(), C.layers.Dropout(0.1, seed=1), C.layers.Dense(len(FIGURES))]
)
scores = model(picture)
C.logging.log_number_of_parameters(scores)

criterion = C.cross_entropy_with_softmax(scores, figure), C.classification_error(scores, figure)
learner = C.nesterov(scores.parameters, lr=0.1, momentum=0.9, l2_regularization_weight=1e-4)
trainer = C.Trainer(scores, criterion, learner, C.logging.ProgressPrinter(tag="Training", num_epochs=4))
for _ in range(4):
    for _ in range(25):
        trainer.train_minibatch(drawings(32))
    trainer.summarize_training_progress()
trainer.test_minibatch(drawings(400))
trainer.summarize_test_progress()
