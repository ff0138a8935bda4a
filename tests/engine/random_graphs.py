"""Seeded random networks: dense and sparse inputs, views, broadcasting, products and recurrences of any shape."""

import random
from math import prod

import numpy as np
import scipy.sparse as sp

import cntkpy as C


class RandomGraph:
    """`output` is a sequence or batch of scalars; `arguments` is data for it."""

    def __init__(self, seed, dtype=np.float64):
        self.random, self.numbers, self.dtype = random.Random(seed), np.random.default_rng(seed), dtype
        self.sizes = self.random.choice([(1, 2, 3), (2, 3, 5), (4, 17, 33)])
        lengths = [self.random.randint(1, 5) for _ in range(self.random.randint(1, 7))]
        shapes = self.shape(), self.shape(), (self.size(),)
        steps = C.sequence.input_variable(shapes[0], dtype, needs_gradient=True)
        batch = C.input_variable(shapes[1], dtype, needs_gradient=True)
        words = C.sequence.input_variable(shapes[2], dtype, is_sparse=True)
        self.arguments = {
            steps: [self.array((length, *shapes[0])) for length in lengths],
            batch: self.array((len(lengths), *shapes[1])),
            words: [sp.csr_matrix(np.maximum(self.array((length, *shapes[2])) - 0.3, 0)) for length in lengths],
        }
        self.steps, self.words = steps, words
        self.values = [steps, batch, self.linear(words, self.shape()), self.parameter(self.shape())]
        moves = [self.local] * 3 + [self.along_time, self.recurrence]
        for _ in range(self.random.randint(3, 9)):
            self.values.append(self.random.choice(moves)(self.values))
        terms = [C.reduce_sum(value * self.parameter(value.shape)) for value in self.values[-3:]]
        self.output = sum(terms[1:], terms[0])

    def size(self):
        return self.random.choice(self.sizes)

    def shape(self):
        return tuple(self.size() for _ in range(self.random.choice([1, 1, 1, 2])))

    def array(self, shape):
        return self.numbers.uniform(-1, 1, shape).astype(self.dtype)

    def parameter(self, shape, scale=1):
        return C.parameter(shape, self.array(shape) * scale, self.dtype)

    def linear(self, x, shape):
        return C.times(x, self.parameter(x.shape + shape, prod(x.shape) ** -0.5), len(shape))

    def fitted(self, x, shape):
        """x, or something made from it, that broadcasts to the shape."""
        fits = len(x.shape) <= len(shape) and all(a in (1, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False))
        return x if fits and self.random.random() < 0.7 else self.linear(x, shape)

    def local(self, values, x=None):
        """Something computed within one step."""
        choose = self.random.choice
        x, other = x or choose(values[-4:]), choose(values)
        x = x if x.shape else C.reshape(x, 1)
        axis = self.random.randrange(len(x.shape))
        start = self.random.randrange(x.shape[axis])
        moves = [
            lambda: choose([C.tanh, C.sigmoid, C.softplus, C.negate, C.square])(x),
            lambda: choose([C.plus, C.minus, C.element_times, C.log_add_exp])(x, self.fitted(other, x.shape)),
            lambda: self.parameter(x.shape[axis:]) + self.linear(other, x.shape) + self.linear(x, x.shape) + x,
            lambda: self.linear(x, self.shape()) * 0.5,
            lambda: C.times(x, self.parameter((x.shape[-1], self.size()), 0.3)),
            lambda: C.times(self.parameter((self.size(), x.shape[0]), 0.3), x, len(x.shape) - 1),
            lambda: C.times(x, self.linear(other, (x.shape[-1], 2))) * 0.3,
            lambda: C.times_transpose(x, self.parameter((self.size(), x.shape[-1]), 0.3)),
            lambda: C.slice(x, axis, start, self.random.randint(start + 1, x.shape[axis]), choose([1, 1, 2, -1, -3])),
            lambda: (
                C.splice(x, C.tanh(x), self.fitted(other, x.shape) * self.parameter(x.shape[-1:]), axis=axis)
                if len(x.shape) == 1
                else C.splice(x, self.parameter(x.shape), axis=axis)
            ),
            lambda: self.linear(C.splice(C.reshape(other, -1), C.reshape(x, -1)), (self.size(),)),
            lambda: C.transpose(x, self.random.sample(range(len(x.shape)), len(x.shape))),
            lambda: C.reshape(x, x.shape[::-1]),
            lambda: choose([C.reduce_sum, C.reduce_mean, C.reduce_log_sum_exp])(C.tanh(x), axis),
            lambda: choose([C.softmax, C.log_softmax])(x, axis),
            lambda: C.cross_entropy_with_softmax(x, C.softmax(self.linear(other, x.shape), axis), axis),
        ]
        return choose(moves)()

    def as_sequence(self, x):
        return x if len(x.dynamic_axes) == 2 else C.sequence.broadcast_as(x, self.steps)

    def initial_state(self, shape):
        candidates = [0.25, self.parameter(shape), self.fitted(self.values[1], shape)]
        return self.random.choice([*candidates, self.fitted(self.steps, shape)])

    def along_time(self, values):
        x = self.as_sequence(self.random.choice(values))
        moves = [
            lambda: self.random.choice([C.sequence.first, C.sequence.last, C.sequence.reduce_sum])(x),
            lambda: C.sequence.delay(x, self.initial_state(x.shape), self.random.choice([1, 2, -1, -3])),
            lambda: self.linear(C.sequence.last(self.words), self.shape()),
        ]
        return self.random.choice(moves)()

    def recurrence(self, values):
        driver, direction = self.as_sequence(self.random.choice(values)), self.random.choice([1, -1])
        states = [C.placeholder(self.shape(), self.steps.dynamic_axes) for _ in range(self.random.randint(1, 3))]
        inner = [driver, self.random.choice(values)]
        for state in states:
            inner.append(
                C.sequence.delay(state, self.initial_state(state.shape), direction * self.random.randint(1, 2))
            )
        cell = inner[2:]
        for _ in range(self.random.randint(0, 4)):
            cell.append(self.local(inner + cell, self.random.choice(cell[-2:])))
        nexts = [
            C.tanh(self.linear(driver, state.shape) + self.fitted(cell[-1 - i % len(cell)], state.shape))
            for i, state in enumerate(states)
        ]
        result = C.combine([*nexts, cell[-1]])
        result.replace_placeholders({s: n for s, n in zip(states, nexts, strict=True) if s in result.placeholders})
        return self.random.choice(result.outputs)
