"""Feed-forward layers."""

from typing import Any

from cntkpy import ops
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.options import default_override_or, get_default_override, is_default_override
from cntkpy._graph.variables import Constant, InferredDimension, Parameter, StoredVariable, as_shape
from cntkpy.layers.blocks import DEFAULT_BIAS, DEFAULT_INIT, DEFAULT_TRUE, identity, weights_init

__all__ = ["Dense", "Embedding"]

DEFAULT_ACTIVATION = default_override_or(identity)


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
    inputs = (InferredDimension,) * (input_rank or max(1, getattr(init, "ndim", 0) - len(shape)))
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
