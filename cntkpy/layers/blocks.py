"""Recurrent cells, and the small pieces that layers share."""

import warnings
from collections.abc import Callable
from math import expm1, log
from numbers import Real
from typing import Any

from cntkpy import ops
from cntkpy._graph.function import BlockFunction, Function, as_variable
from cntkpy._graph.initial_values import Initializer
from cntkpy._graph.options import default_override_or, get_default_override
from cntkpy._graph.variables import Constant, InferredDimension, Parameter, Placeholder, as_shape
from cntkpy.initializer import glorot_uniform, initializer_with_rank
from cntkpy.layers.higher_order_layers import named

__all__ = ["GRU", "LSTM", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "identity"]

DEFAULT_INIT = default_override_or(glorot_uniform())
DEFAULT_BIAS = default_override_or(0)
DEFAULT_FALSE = default_override_or(False)
DEFAULT_TRUE = default_override_or(True)
_TANH = default_override_or(ops.tanh)
_SIGMOID = default_override_or(ops.sigmoid)

identity = Function(lambda keep: ops.combine([keep]))
identity.__doc__ = "The layer that changes nothing."


def weights_init(init: Any, output_rank: int | None = None, filter_rank: int | None = None) -> Any:
    return initializer_with_rank(init, output_rank, filter_rank) if isinstance(init, Initializer) else init


def initial_states(state: Any) -> Any:
    """A number becomes a constant of shape (1,), as in CNTK, so the state of a scalar is a vector too."""
    if isinstance(state, tuple):
        return tuple(map(initial_states, state))
    return Constant(0) if state is None else Constant(state, shape=1) if isinstance(state, Real) else state


# CNTK's private names for these, which its examples and other libraries import.
_get_initial_state_or_default, _inject_name = initial_states, named


def _initializer_for(init: Any, rank_params: Any = None) -> Any:
    if init is None:
        raise ValueError("a layer's init cannot be None")
    return weights_init(init, **(rank_params or {}))


class _Declared(Placeholder):
    def resolve_to(self, var: Any) -> None:
        """Make everything under `var` that reads this placeholder read `var`."""
        ops.combine([var]).replace_placeholders({self: as_variable(var)})


def ForwardDeclaration(name: str = "forward_declaration") -> Any:
    """A placeholder for the result of a recurrence, whose `resolve_to` closes the loop.

    >>> x, total = C.sequence.input_variable(()), C.layers.ForwardDeclaration()
    >>> running = x + C.sequence.past_value(total)
    >>> total.resolve_to(running)
    >>> running.eval([[1, 2, 3]])[0].tolist()
    [1.0, 3.0, 6.0]
    """
    return _Declared(name=name)


def Stabilizer(steepness: float = 4, enable_self_stabilization: Any = DEFAULT_TRUE, name: str = "") -> Function:
    """Multiply by a learned positive scalar, ``softplus(alpha, steepness)``, which starts at 1.

    >>> C.layers.Stabilizer()(C.constant([2])).eval().round(5).tolist()
    [2.0]
    """
    if not get_default_override(Stabilizer, enable_self_stabilization=enable_self_stabilization):
        return identity
    gain = ops.softplus(Parameter((), log(expm1(steepness)) / steepness, name="alpha"), steepness)
    return BlockFunction("Stabilizer", name)(lambda x: gain * x)


class _Cell:
    """What all cells have: options, gates fed from the input and the state, and an optional projection."""

    def __init__(self, layer: Callable[..., Function], shape: Any, cell_shape: Any, **options: Any) -> None:
        self.activation, self.init, self.init_bias, self.stabilizes = (
            get_default_override(layer, **{key: value}) for key, value in options.items()
        )
        self.shape = as_shape(shape)
        self.has_projection = cell_shape is not None
        self.cell_shape = as_shape(cell_shape) if self.has_projection else self.shape
        if len(self.shape) != 1 or len(self.cell_shape) != 1:
            raise ValueError(f"{layer.__name__}: shape and cell_shape must be vectors, not {shape} and {cell_shape}")
        [self.size] = self.cell_shape

    def gates(self, from_input: int, from_state: int) -> tuple[Parameter, Parameter, Parameter]:
        return (
            Parameter(from_input * self.size, self.init_bias, name="b"),
            Parameter((InferredDimension, from_input * self.size), self.init, name="W"),
            Parameter((*self.shape, from_state * self.size), self.init, name="H"),
        )

    def gate(self, stacked: Any, position: int) -> Function:
        return ops.slice(stacked, -1, position * self.size, (position + 1) * self.size)

    def stabilizer(self, name: str) -> Callable[[Any], Any]:
        return Stabilizer(enable_self_stabilization=True, name=name) if self.stabilizes else lambda x: x

    def projection(self) -> Callable[[Any], Any]:
        if not self.has_projection:
            return lambda h: h
        weights, stabilize = (
            Parameter(self.cell_shape + self.shape, self.init, name="P"),
            self.stabilizer("P_stabilizer"),
        )
        return lambda h: ops.times(stabilize(h), weights)


def LSTM(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _TANH,
    use_peepholes: Any = DEFAULT_FALSE,
    init: Any = DEFAULT_INIT,
    init_bias: Any = DEFAULT_BIAS,
    enable_self_stabilization: Any = DEFAULT_FALSE,
    name: str = "",
) -> Function:
    """One step, ``(h, c, x) -> (h, c)``. The gates in W, H and b are in the order input, candidate, forget, output.

    With `cell_shape`, the cell has that size and P projects its output to `shape`. Peepholes are Ci, Cf and Co.

    >>> C.layers.LSTM(5, cell_shape=8).H.shape
    (5, 32)
    """
    options = {"init": init, "init_bias": init_bias, "enable_self_stabilization": enable_self_stabilization}
    cell = _Cell(LSTM, shape, cell_shape, activation=activation, **options)
    b, W, H = cell.gates(4, 4)
    names = ("Ci", "Cf", "Co") if get_default_override(LSTM, use_peepholes=use_peepholes) else ()
    peepholes = {name: Parameter(cell.cell_shape, cell.init, name=name) for name in names}
    project = cell.projection()
    steady_h, steady_old, steady_new = map(cell.stabilizer, ("dh_stabilizer", "dc_stabilizer", "c_stabilizer"))

    def step(dh: Any, dc: Any, x: Any) -> tuple[Function, Function]:
        stacked, old = b + ops.times(x, W) + ops.times(steady_h(dh), H), steady_old(dc)

        def gate(position: int, peephole: str, seen: Any) -> Function:
            level = cell.gate(stacked, position)
            return ops.sigmoid(level + peepholes[peephole] * seen if peepholes else level)

        written = gate(0, "Ci", old) * cell.activation(cell.gate(stacked, 1))
        c = gate(2, "Cf", old) * dc + written
        return project(gate(3, "Co", steady_new(c)) * cell.activation(c)), c

    return BlockFunction("LSTM", name)(step)


def GRU(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _TANH,
    init: Any = DEFAULT_INIT,
    init_bias: Any = DEFAULT_BIAS,
    enable_self_stabilization: Any = DEFAULT_FALSE,
    name: str = "",
) -> Function:
    """One step, ``(h, x) -> h``. W and b hold the update gate, the reset gate and the candidate; H the two gates.

    The reset gate multiplies the state before H1 does.

    >>> C.layers.GRU(5).H.shape
    (5, 10)
    """
    options = {"init": init, "init_bias": init_bias, "enable_self_stabilization": enable_self_stabilization}
    cell = _Cell(GRU, shape, cell_shape, activation=activation, **options)
    b, W, H = cell.gates(3, 2)
    H1 = Parameter(cell.shape + cell.cell_shape, cell.init, name="H1")
    project, steady = cell.projection(), cell.stabilizer("dh_stabilizer")

    def step(dh: Any, x: Any) -> Function:
        old = steady(dh)
        from_input, from_state = b + ops.times(x, W), ops.times(old, H)
        update, reset = (ops.sigmoid(cell.gate(from_input, gate) + cell.gate(from_state, gate)) for gate in (0, 1))
        candidate = cell.activation(cell.gate(from_input, 2) + ops.times(old * reset, H1))
        return project((1 - update) * candidate + update * old)

    return BlockFunction("GRU", name)(step)


def RNNStep(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _SIGMOID,
    init: Any = DEFAULT_INIT,
    init_bias: Any = DEFAULT_BIAS,
    enable_self_stabilization: Any = DEFAULT_FALSE,
    name: str = "",
) -> Function:
    """One step, ``(h, x) -> activation(x @ W + h @ H + b)``.

    >>> C.layers.RNNStep(5).H.shape
    (5, 5)
    """
    options = {"init": init, "init_bias": init_bias, "enable_self_stabilization": enable_self_stabilization}
    cell = _Cell(RNNStep, shape, cell_shape, activation=activation, **options)
    b, W, H = cell.gates(1, 1)
    project, steady = cell.projection(), cell.stabilizer("dh_stabilizer")
    return BlockFunction("RNNStep", name)(
        lambda dh, x: project(cell.activation(ops.times(x, W) + ops.times(steady(dh), H) + b))
    )


def RNNUnit(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = _SIGMOID,
    init: Any = DEFAULT_INIT,
    init_bias: Any = DEFAULT_BIAS,
    enable_self_stabilization: Any = DEFAULT_FALSE,
    name: str = "",
) -> Function:
    """An old name for `RNNStep`."""
    warnings.warn("RNNUnit is now called RNNStep", DeprecationWarning, stacklevel=2)
    return RNNStep(shape, cell_shape, activation, init, init_bias, enable_self_stabilization, name)
