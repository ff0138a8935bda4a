"""Softmax and cross-entropy on both sides of each width and count at which their kernels change."""

import numpy as np
import pytest
import scipy.special

import cntkpy as C


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 15, 16, 17, 70, 1100])
def test_values_and_gradients(cpu_level, dtype, width):
    random, tolerance = np.random.default_rng(width), 30 * np.finfo(dtype).eps
    x, y = C.input_variable(width, dtype, needs_gradient=True), C.input_variable(width, dtype)
    loss, forms = C.cross_entropy_with_softmax(x, y), C.combine(C.softmax(x), C.log_softmax(x))
    for count in (1, 5, 16, 37):
        scores = random.normal(0, 3, (count, width)).astype(dtype)
        labels = np.eye(width, dtype=dtype)[random.integers(width, size=count)]
        scores[(random.random(scores.shape) < 0.2) & (labels == 0)] = -np.inf
        labels[::3] *= 0.5
        logs = scipy.special.log_softmax(scores.astype(float), 1)
        due = scipy.special.logsumexp(scores.astype(float), 1) - (labels * np.where(labels, scores, 0)).sum(1)
        gradient, losses = loss.grad({x: scores, y: labels}, [x], [loss])
        found = [*forms.eval(scores).values(), losses.ravel(), gradient]
        for array, expected in zip(found, [np.exp(logs), logs, due, np.exp(logs) - labels], strict=True):
            np.testing.assert_allclose(array, expected, tolerance, tolerance)
