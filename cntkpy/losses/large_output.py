"""Ways round the cost of a softmax over very many classes."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._graph.function import Function, as_variable
from cntkpy._graph.initial_values import AUTOMATIC_SEED
from cntkpy._graph.variables import UNKNOWN_SHAPE, InferredDimension, Variable
from cntkpy.initializer import glorot_normal
from cntkpy.ops.composites import composite

__all__ = ["hierarchical_softmax_layer", "nce_loss"]


def nce_loss(
    weights: Any,
    biases: Any,
    inputs: Any,
    labels: Any,
    noise_distribution: Any,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int | None = AUTOMATIC_SEED,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation: tell each label from classes that are drawn anew for each minibatch.

    `weights` has shape (classes, inputs) and `biases` (classes, 1). With sparse labels, their gradients touch only
    the rows of the labels and of the noise. `noise_distribution` is a fixed vector of weights, one for each class.

    >>> x, y = C.input_variable(2), C.input_variable(4, is_sparse=True)
    >>> loss = C.nce_loss(C.parameter((4, -1)), C.parameter((4, 1)), x, y, np.ones(4), num_samples=4)
    >>> float(loss.eval({x: [[1, 2]], y: C.Value.one_hot([3], 4)})[0] / np.log(2))
    5.0...
    """
    noise = ops.alias(noise_distribution).eval().astype(np.float64)
    if noise.ndim != 1 or not (noise.min() >= 0 and 0 < noise.sum() < np.inf):
        raise ValueError("nce_loss: the noise distribution must be a vector of weights that are not negative or all 0")
    noise /= noise.sum()
    frequency = ops.random_sample_inclusion_frequency(noise, num_samples, allow_duplicates, seed).eval()
    importance = np.divide(num_samples * noise, frequency, out=np.zeros_like(noise), where=frequency > 0)
    log_prior = ops.log(num_samples * noise).eval()

    def definition(weights: Variable, biases: Variable, x: Variable, labels: Variable) -> Function:
        for variable, shape in ((weights, (len(noise), *x.shape)), (biases, (len(noise), 1))):
            is_known = UNKNOWN_SHAPE not in (variable.shape, x.shape)
            if is_known and (len(variable.shape) != 2 or variable.shape[0] != shape[0] or len(shape) != 2):
                raise ValueError(f"{variable!r} should have shape {shape}, for {len(noise)} classes and a vector")
        if InferredDimension in weights.shape:
            # Only a product with the inputs themselves tells the weights their width; it is never computed.
            ops.times_transpose(x, outer_weights)

        def looked_up(rows: Any, table: Any) -> Function:
            return ops.reshape(ops.times(rows, table), -1)

        drawn = ops.random_sample(noise.astype(x.dtype or np.float32), num_samples, allow_duplicates, seed)
        priors = ops.constant(log_prior[:, np.newaxis], dtype=x.dtype or np.float32)
        false = ops.times_transpose(x, ops.times(drawn, weights)) + looked_up(drawn, biases)
        true = ops.reduce_sum(x * ops.times(labels, weights), -1) + looked_up(labels, biases)
        false_terms = ops.log_add_exp(false, looked_up(drawn, priors)) * looked_up(drawn, importance[:, np.newaxis])
        true_term = ops.log_add_exp(true, looked_up(labels, priors)) - true
        return ops.reshape(true_term, ()) + (ops.reduce_sum(false_terms) - num_samples * (noise @ log_prior))

    outer_weights = as_variable(weights)
    return composite("NCE", definition, [outer_weights, biases, inputs, labels], name)


def hierarchical_softmax_layer(
    input_var: Any, label_index: Any, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """A softmax over groups of labels, times one within the label's group. By default there are sqrt(label_dim) groups.

    Returns the probability of the label whose number is `label_index`, that of each group, and for each group those
    of its labels.

    >>> x, label = C.input_variable(3), C.input_variable(1)
    >>> chance, groups, by_group = C.hierarchical_softmax_layer(x, label, 6, 2)
    >>> chance.shape, groups.shape, [part.shape for part in by_group]
    ((1, 1), (2,), [(3,), (3,)])
    """
    groups = label_classes or ceil(sqrt(label_dim))
    members, width = ceil(label_dim / groups), input_var.shape[0]
    shapes = {"w1": (width, groups), "b1": (groups,), "w2s": (groups, width, members), "b2s": (groups, members)}
    w1, b1, w2s, b2s = (
        ops.parameter(shape, glorot_normal(), input_var.dtype, name=f"hsoftmax_{key}") for key, shape in shapes.items()
    )
    group = ops.floor((label_index + 0.5) / members)
    by_group = ops.softmax(b1 + ops.times(input_var, w1))

    def within(group: Any) -> Function:
        w2, b2 = ops.reshape(ops.gather(w2s, group), (width, members)), ops.reshape(ops.gather(b2s, group), members)
        return ops.softmax(b2 + ops.times(input_var, w2))

    chance = ops.gather(within(group), ops.round(label_index - group * members)) * ops.gather(by_group, group)
    return ops.expand_dims(chance, -1), by_group, [within(number) * by_group[number] for number in range(groups)]
