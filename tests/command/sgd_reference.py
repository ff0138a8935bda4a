"""The SGD block in NumPy, for the 3-4-2 sigmoid network of base.cntk."""

import numpy as np

import cntkpy as C

NAMES = "W0", "B0", "W1", "B1"


def weights_in(path):
    network = C.config.load_network(path)
    return [network[name].value for name in NAMES]


def loss_and_gradients(weights, x, labels):
    first, first_bias, second, second_bias = weights
    hidden = 1 / (1 + np.exp(-(x @ first + first_bias)))
    scores = hidden @ second + second_bias
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    outer = np.exp(logs) - labels
    inner = outer @ second.T * hidden * (1 - hidden)
    return -(labels * logs).sum(), [x.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)]


def momentum_step(state, gradient, rate, momentum, samples):
    state["velocity"] = momentum * state.get("velocity", 0) + (1 - momentum) * rate * gradient
    return state["velocity"]


def nesterov_step(state, gradient, rate, momentum, samples):
    return momentum * momentum_step(state, gradient, rate, momentum, samples) + (1 - momentum) * rate * gradient


def adagrad_step(state, gradient, rate, momentum, samples, is_averaged=True):
    state["squares"] = state.get("squares", 0) + gradient**2
    scale = (state["squares"] + 1e-16) ** -0.5
    return rate * gradient * scale / (scale.mean() if is_averaged else 1)


def rmsprop_step(state, gradient, rate, momentum, samples):
    state["variance"] = 0.9 * state.get("variance", gradient**2) + 0.1 * gradient**2
    sizes, agrees = state.get("sizes", 0.02), state.get("sign", 0) * gradient > 0
    state["sizes"] = np.where(agrees, np.minimum(sizes * 1.2, 10), np.maximum(sizes * 0.75, 0.1))
    state["sign"] = np.sign(gradient)
    scale = state["sizes"] / np.sqrt(state["variance"] + 1e-6)
    return rate * gradient * scale / scale.mean()


def fsadagrad_step(state, gradient, rate, momentum, samples):
    kept = np.exp(-samples / 100)
    state["count"] = kept * state.get("count", 0) + (1 - kept) * samples
    state["variance"] = kept * state.get("variance", 0) + (1 - kept) * gradient**2
    scaled = gradient * np.minimum(np.sqrt(state["count"] / state["variance"]), 10)
    return rate * momentum_step(state, scaled, 1, momentum, samples)


class Reference:
    """Rates and momenta are for one sample."""

    def __init__(self, command, step=momentum_step, l1=0, l2=0, clip=lambda gradient, samples: gradient):
        self.weights, self.states = weights_in("models/net.0"), [{} for _ in NAMES]
        self.x, self.labels, self.step, self.l1, self.l2, self.clip = (
            command.features,
            command.labels,
            step,
            l1,
            l2,
            clip,
        )

    def epoch(self, epoch, size, rate, momentum, length=50):
        """The mean loss. A minibatch stops at the end of the data."""
        total, position = 0, epoch * length
        while position < (epoch + 1) * length:
            start = position % 50
            rows = slice(start, min(start + size, 50, start + (epoch + 1) * length - position))
            samples = len(self.x[rows])
            loss, gradients = loss_and_gradients(self.weights, self.x[rows], self.labels[rows])
            for weight, gradient, state in zip(self.weights, gradients, self.states, strict=True):
                gradient = self.clip(gradient, samples) + self.l2 * samples * weight
                weight -= self.step(state, gradient, rate, momentum**samples, samples)
                weight -= np.clip(weight, -rate * samples * self.l1, rate * samples * self.l1)
            total, position = total + loss, position + samples
        return total / length

    def loss(self, x, labels):
        return loss_and_gradients(self.weights, x, labels)[0] / len(x)

    def is_model(self, path):
        for own, saved in zip(self.weights, weights_in(path), strict=True):
            np.testing.assert_allclose(saved, own, rtol=1e-6, atol=1e-6)
        return True
