"""LSTM, GRU, RNN and Scan, as cycles through `past_value` and `future_value`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from cntkpy import ops
from cntkpy._formats.onnx.reading.arithmetic import ACTIVATIONS
from cntkpy._formats.onnx.reading.shapes import concat, gather, moved, slice_axis, transpose, unsqueeze
from cntkpy._formats.onnx.reading.tensors import (
    BATCH,
    FREE,
    SEQUENCES,
    Reader,
    Tensor,
    Value,
    known,
    position,
)
from cntkpy._graph.function import as_variable, combine
from cntkpy._graph.variables import Constant, Placeholder, Variable, VariableType

Operator = Callable[..., Any]


def _recur(step: Operator, starts: Sequence[Variable], like: Variable, backwards: bool) -> list[Variable]:
    """``step(*states)`` gives the next states, then anything else. Returns those, for all steps."""
    holes = [Placeholder(VariableType(start.shape, start.dtype, like.dynamic_axes)) for start in starts]
    delay = ops.sequence.future_value if backwards else ops.sequence.past_value
    results = [as_variable(x) for x in step(*(delay(*pair).output for pair in zip(holes, starts, strict=True)))]
    # This costs nothing, and tells the axis to a cycle that reads no sequence.
    results = [ops.reconcile_dynamic_axes(x, like).output for x in results]
    whole = combine(results)
    whole.replace_placeholders({hole: x for hole, x in zip(holes, results, strict=False) if hole in whole.placeholders})
    return results


def step_numbers(like: Variable) -> Variable:
    """0, 1, 2, ... along each sequence."""
    return _recur(lambda number: [number + 1], [Constant(-1, dtype=like.dtype)], like, backwards=False)[0]


def _final(states: Variable, backwards: bool) -> Any:
    return (ops.sequence.first if backwards else ops.sequence.last)(states)


class _Samples:
    """Turns the static batch and time axes of a tensor [time, batch, features] into dynamic ones, and back."""

    def __init__(self, r: Reader, x: Tensor) -> None:
        self.r, (self.steps, self.count), (self.time, self.batch) = r, x.shape[:2], x.layout[:2]
        if x.layout not in [(time, (BATCH,), ()) for time in ((), *((prime,) for prime in SEQUENCES))] + [((),) * 3]:
            raise ValueError("its operand's axes are not time, batch and features")
        variable = self.batched(transpose(r, x, (1, 0, 2))) if not self.batch else r.whole(x)
        self.variable = variable if self.time else ops.to_sequence(variable).output

    def batched(self, value: Value) -> Variable:
        """From [batch, ...]."""
        if self.batch or value.shape[0] == 1:
            return self.r.without_axes(value, ((BATCH,), *((),) * (value.ndim - 1)))
        return ops.to_batch(self.r.variable(value)).output

    def tensor(self, result: Any, has_steps: bool) -> Value:
        """To [batch, features], or to [time, batch, features]."""
        if has_steps and not self.time:
            result = ops.sequence.unpack(result, 0, no_mask_output=True)
            result = result if self.steps == FREE else ops.reshape(result, self.steps, 0, 1)
        if not self.batch:
            result = ops.unpack_batch(result)
            result = result if self.count == FREE else ops.reshape(result, self.count, 0, 1)
        tensor = Tensor(as_variable(result), (self.batch, *[self.time] * has_steps, ()))
        return moved(self.r, tensor, 1, 0) if has_steps else tensor


class _Cell(NamedTuple):
    """One direction of a recurrent operator."""

    size: int
    inputs: Any  # the input's share of each gate, with the biases that are added to it
    recurrent: Variable
    recurrent_bias: Any
    peepholes: Variable | None
    activations: list[Operator]
    is_coupled: bool
    resets_last: bool


def _part(x: Any, index: int, size: int) -> Any:
    return ops.slice(x, 0, index * size, (index + 1) * size)


def _lstm_step(cell: _Cell, h: Variable, c: Variable) -> list[Any]:
    (f, g, squash), total = cell.activations, cell.inputs + ops.times(h, cell.recurrent)
    into, out, forget, new = (_part(total, index, cell.size) for index in range(4))
    if cell.peepholes is not None:
        into, forget = into + _part(cell.peepholes, 0, cell.size) * c, forget + _part(cell.peepholes, 2, cell.size) * c
    into = f(into)
    next_c = (1 - into if cell.is_coupled else f(forget)) * c + into * g(new)
    if cell.peepholes is not None:
        out = out + _part(cell.peepholes, 1, cell.size) * next_c
    return [f(out) * squash(next_c, is_clipped=False), next_c]


def _gru_step(cell: _Cell, h: Variable) -> list[Any]:
    (f, g), size = cell.activations, cell.size
    if cell.resets_last:
        own = ops.times(h, cell.recurrent) + cell.recurrent_bias
    else:
        own = ops.times(h, ops.slice(cell.recurrent, 1, 0, 2 * size))
    keep, reset = (f(_part(cell.inputs, index, size) + _part(own, index, size)) for index in range(2))
    if cell.resets_last:
        recalled = reset * _part(own, 2, size)
    else:
        recalled = ops.times(reset * h, ops.slice(cell.recurrent, 1, 2 * size, 3 * size))
    return [(1 - keep) * g(_part(cell.inputs, 2, size) + recalled) + keep * h]


def _rnn_step(cell: _Cell, h: Variable) -> list[Any]:
    return [cell.activations[0](cell.inputs + ops.times(h, cell.recurrent))]


def _activation(name: str, settings: dict[str, Iterator[float]], clip: float | None) -> Operator:
    function = {key.lower(): value for key, value in ACTIVATIONS.items()}.get(name.lower())
    if function is None:
        raise ValueError(f"the activation {name} is not supported")
    given = {key: next(values, None) for key, values in settings.items() if key in signature(function).parameters}
    function = partial(function, **{key: value for key, value in given.items() if value is not None})
    return lambda x, is_clipped=True: function(ops.clip(x, -clip, clip) if clip and is_clipped else x)


def _within(samples: _Samples, lengths: Value | None) -> Any:
    """1 on the steps before each sequence's given length; None if that is all of them."""
    if lengths is None or (isinstance(lengths, np.ndarray) and (lengths == samples.steps).all()):
        return None
    limits = ops.cast(samples.batched(lengths), samples.variable.dtype)
    return ops.less(step_numbers(samples.variable), ops.reconcile_dynamic_axes(limits, samples.variable))


def _products(r: Reader, x: Variable, resets_last: bool, *operands: Any) -> tuple[Any, Variable, Any, Variable | None]:
    """A cell's inputs, recurrent weights, recurrent bias and peepholes, from those of one direction in the file."""
    weights, recurrent, biases, peepholes = operands
    inputs, late_bias = ops.times(x, r.variable(transpose(r, weights))), None
    if biases is not None:
        count = weights.shape[0]
        early_bias, late_bias = (r.variable(slice_axis(r, biases, 0, start, start + count)) for start in (0, count))
        inputs = inputs + (early_bias if resets_last else early_bias + late_bias)
    kept = None if peepholes is None else r.variable(peepholes)
    return inputs, r.variable(transpose(r, recurrent)), 0 if late_bias is None else late_bias, kept


def _recurrent(step: Operator, gates: int, defaults: list[str]) -> Operator:
    def operator(
        r: Reader,
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        initial_h: Value | None = None,
        initial_c: Value | None = None,
        peepholes: Value | None = None,
        *,
        hidden_size: int = 0,
        direction: str = "forward",
        layout: int = 0,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        input_forget: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        size, settings = recurrent.shape[-1], {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        if recurrent.shape != (len(directions), gates * size, size) or weights.shape[:-1] != recurrent.shape[:-1]:
            raise ValueError(f"its weights cannot have shapes {weights.shape} and {recurrent.shape}")
        functions = [_activation(name, settings, clip) for name in activations or defaults * len(directions)]
        samples = _Samples(r, r.tensor(moved(r, x, layout, 0)))
        is_within, results = _within(samples, lengths), []
        zeros = r.variable(np.zeros(size), samples.variable.dtype)
        for number, backwards in enumerate(directions):
            own = [None if x is None else gather(r, x, np.array(number)) for x in (weights, recurrent, bias, peepholes)]
            products = _products(r, samples.variable, bool(linear_before_reset), *own)
            used = functions[number * len(defaults) : (number + 1) * len(defaults)]
            cell = _Cell(size, *products, used, bool(input_forget), bool(linear_before_reset))
            starts = [
                zeros if start is None else samples.batched(gather(r, start, np.array(number), layout))
                for start in (initial_h, initial_c)[: 2 if gates == 4 else 1]
            ]
            states = _recur(partial(_masked_step, step, cell, is_within), starts, samples.variable, backwards)
            outputs = states[0] if is_within is None else ops.element_select(is_within, states[0], 0)
            finals = [samples.tensor(_final(state, backwards), has_steps=False) for state in states]
            results.append([samples.tensor(outputs, has_steps=True), *finals])
        # The axis of directions comes before that of the batch.
        axes = [1, 0, 0]
        joined = [
            concat(r, *(unsqueeze(r, part, [axis]) for part in parts), axis=axis)
            for axis, parts in zip(axes, zip(*results, strict=True), strict=False)
        ]
        return [moved(r, value, -2, 0) for value in joined] if layout else joined

    return operator


def _masked_step(step: Operator, cell: _Cell, is_within: Any, *states: Variable) -> list[Any]:
    news = step(cell, *states)
    if is_within is None:
        return news
    return [ops.element_select(is_within, new, old) for new, old in zip(news, states, strict=True)]


def _initial_state(r: Reader, start: Value, step: Tensor) -> Tensor:
    """A constant one that was written for a batch of a fixed size is for any batch."""
    if isinstance(start, np.ndarray) and step.layout[:1] == ((BATCH,),) and start.shape[:1] == (r.fixed_batch,):
        layout = ((BATCH,), *((),) * (start.ndim - 1))
        return Tensor(r.without_axes(start, layout), layout)
    return r.tensor(start)


def _scan(
    r: Reader,
    *values: Value,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    scanned = [r.tensor(x) for x in values[-num_scan_inputs:]]
    axes = [position(axis, x.ndim) for axis, x in zip(scan_input_axes or [0] * len(scanned), scanned, strict=True)]
    times = {x.layout[axis] for axis, x in zip(axes, scanned, strict=True)}
    places = scan_output_axes or [0] * (len(body.output) - len(values) + len(scanned))
    directions = {*(scan_input_directions or [0]), *(scan_output_directions or [0] * len(places))}
    if r.opset < 9 or len(times) != 1 or len(directions) != 1 or (time := times.pop())[:1] in ((), (BATCH,)):
        raise ValueError("it must run in one direction along one sequence axis")
    steps = [x._replace(layout=x.layout[:axis] + x.layout[axis + 1 :]) for axis, x in zip(axes, scanned, strict=True)]
    starts = [_initial_state(r, x, steps[0]) for x in values[:-num_scan_inputs]]
    outputs: list[Tensor] = []

    def step(*states: Variable) -> list[Variable]:
        inputs = [start.holding(state) for start, state in zip(starts, states, strict=True)]
        outputs.extend(map(r.tensor, r.run(body, inputs + steps)))
        if any(new.shape != start.shape for new, start in zip(outputs, starts, strict=False)):
            raise ValueError("a state changes its shape")
        return [x.variable for x in outputs]

    backwards = bool(directions.pop())
    results = _recur(step, [start.variable for start in starts], r.anchors[time[0]], backwards)
    finals: list[Value] = [x.holding(_final(result, backwards)) for x, result in zip(starts, results, strict=False)]
    for x, result, axis in zip(outputs[len(starts) :], results[len(starts) :], places, strict=True):
        axis = position(axis, x.ndim + 1)
        finals.append(x.holding(result, (*x.layout[:axis], time, *x.layout[axis:])))
    return finals


OPERATORS: dict[str, Operator] = {
    "GRU": _recurrent(_gru_step, 3, ["Sigmoid", "Tanh"]),
    "If": lambda r, test, then_branch, else_branch: r.run(then_branch if known(test).item() else else_branch, []),
    "LSTM": _recurrent(_lstm_step, 4, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": _recurrent(_rnn_step, 1, ["Tanh"]),
    "Scan": _scan,
}
