"""Feed-forward layers."""

from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.initial_values import AUTOMATIC_SEED
from cntkpy._graph.options import default_override_or, get_default_override, is_default_override
from cntkpy._graph.variables import Constant, InferredDimension, Parameter, StoredVariable, as_shape
from cntkpy.layers.blocks import DEFAULT_BIAS, DEFAULT_INIT, DEFAULT_TRUE, identity, weights_init
from cntkpy.ops.scaling import standardized

__all__ = ["Activation", "Dense", "Dropout", "Embedding", "Label", "LayerNormalization"]

DEFAULT_ACTIVATION = default_override_or(identity)
_EPSILON = default_override_or(0.00001)


def Dense(
    shape: Any,
    activation: Any = DEFAULT_ACTIVATION,
    init: Any = DEFAULT_INIT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: Any = DEFAULT_TRUE,
    init_bias: Any = DEFAULT_BIAS,
    name: str = "",
) -> Function:
    """``activation(x @ W + b)``, over all axes of x, its last `input_rank`, or all but its first `map_rank`.

    >>> layer = C.layers.Dense(2, C.relu, init=np.array([[1, -1]]))
    >>> layer(C.constant([3])).eval().tolist()
    [3.0, 0.0]
    """
    if input_rank is not None and map_rank is not None:
        raise ValueError("Dense takes input_rank or map_rank, not both")
    shape, activation = as_shape(shape), get_default_override(Dense, activation=activation) or identity
    init = weights_init(get_default_override(Dense, init=init), len(shape))
    inputs = (InferredDimension,) * (max(1, np.ndim(init) - len(shape)) if input_rank is None else input_rank)
    W = Parameter(inputs + shape, init, name="W")
    has_bias = get_default_override(Dense, bias=bias)
    b = Parameter(shape, get_default_override(Dense, init_bias=init_bias), name="b") if has_bias else None

    def dense(x: Any) -> Function:
        product = ops.times(x, W, len(shape), (map_rank or 0) if input_rank is None else -1)
        total = product if b is None else product + b
        return total if activation is identity else activation(total)

    return BlockFunction("Dense", name)(dense)


def Embedding(shape: Any = None, init: Any = DEFAULT_INIT, weights: Any = None, name: str = "") -> Function:
    """``x @ E``, for x one-hot and usually sparse. E is learned, or is the constant `weights`.

    >>> words = C.input_variable(3, is_sparse=True)
    >>> C.layers.Embedding(weights=[[1, 2], [3, 4], [5, 6]])(words).eval(C.Value.one_hot([2], 3)).tolist()
    [[5.0, 6.0]]
    """
    if (shape is None) == (weights is None) or (weights is not None and not is_default_override(init)):
        raise ValueError("Embedding takes either a shape, perhaps with init, or weights")
    table: StoredVariable
    if weights is None:
        table = Parameter((InferredDimension, *as_shape(shape)), get_default_override(Embedding, init=init), name="E")
    else:
        table = Constant(weights, name="E")
    return BlockFunction("Embedding", name)(lambda x: ops.times(x, table, len(table.shape) - 1))


def Activation(activation: Any = DEFAULT_ACTIVATION, name: str = "") -> Function:
    """An activation function as a layer. Without one, it is that of `default_options`.

    >>> C.layers.Activation(C.relu)(C.constant([-1, 2])).eval().tolist()
    [0.0, 2.0]
    """
    activation = get_default_override(Activation, activation=activation) or identity
    return BlockFunction("Activation", name)(lambda x: activation(x))


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = AUTOMATIC_SEED, name: str = ""
) -> Function:
    """`dropout` as a layer, given either the probability of dropping an element or that of keeping it.

    >>> w = C.parameter(6, init=1)
    >>> C.layers.Dropout(keep_prob=0.5, seed=1)(w).grad({}, [w]).tolist()
    [0.0, 0.0, 0.0, 0.0, 0.0, 2.0]
    """
    if dropout_rate is None and keep_prob is not None:
        dropout_rate = 1 - keep_prob
    elif dropout_rate is None or keep_prob is not None:
        raise ValueError("Dropout takes either dropout_rate or keep_prob")
    return BlockFunction("Dropout", name)(lambda x: ops.dropout(x, dropout_rate, seed))


def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: Any = _EPSILON, name: str = ""
) -> Function:
    """``(x - mean) / (deviation + epsilon) * scale + bias``, with the statistics of each whole sample.

    `scale` and `bias` are learned, one of each for every element of the last axis.

    >>> C.layers.LayerNormalization(2, 10, epsilon=0)(C.constant([1, 5])).eval().tolist()
    [8.0, 12.0]
    """
    epsilon = get_default_override(LayerNormalization, epsilon=epsilon)
    scale = Parameter(InferredDimension, initial_scale, name="scale")
    bias = Parameter(InferredDimension, initial_bias, name="bias")
    return BlockFunction("LayerNormalization", name)(lambda x: standardized(x, epsilon) * scale + bias)


def Label(name: str) -> Function:
    """The layer that changes nothing, and gives its place in a model a name.

    >>> model = C.layers.Sequential([C.negate, C.layers.Label("hidden"), C.relu])(C.constant([2]))
    >>> model.hidden.eval().tolist()
    [-2.0]
    """
    return Function(lambda x: ops.alias(x, name))
