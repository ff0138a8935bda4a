"""Layers that run a step function along sequences."""

from collections.abc import Sequence
from typing import Any

from cntkpy import ops
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.options import default_override_or, get_default_override
from cntkpy._graph.variables import Placeholder
from cntkpy.layers.blocks import DEFAULT_FALSE, initial_states
from cntkpy.layers.higher_order_layers import named

__all__ = ["Delay", "Fold", "PastValueWindow", "Recurrence", "RecurrenceFrom", "UnfoldFrom"]

MAX_WINDOW = 4096
_DEFAULT_STATE = default_override_or(0)


# CNTK's private name, spelled so, which other libraries import.
_santize_step_function = Function


def _as_step(step_function: Any) -> Function:
    step = Function(step_function)
    if len(step.signature) != len(step.outputs) + 1:
        raise TypeError(
            f"a step function takes each of its states and then the input; this one takes {len(step.signature)} "
            f"arguments and gives {len(step.outputs)} states"
        )
    return step


def _run_steps(step: Function, initial_states: Sequence[Any], x: Any, backwards: bool, full_state: bool) -> Function:
    states = [Placeholder() for _ in initial_states]
    delay = ops.sequence.future_value if backwards else ops.sequence.past_value
    stepped = step(*(delay(state, initial) for state, initial in zip(states, initial_states, strict=True)), x)
    stepped.replace_placeholders(dict(zip(states, stepped.outputs, strict=True)))
    return stepped if full_state or len(states) == 1 else ops.combine(stepped.outputs[0])


def RecurrenceFrom(
    step_function: Any, go_backwards: Any = DEFAULT_FALSE, return_full_state: bool = False, name: str = ""
) -> Function:
    """As `Recurrence`, but the layer takes its initial states as arguments, before the sequence.

    >>> x = C.sequence.input_variable(())
    >>> C.layers.RecurrenceFrom(C.plus)(C.constant(10), x).eval([[1, 2]])[0].tolist()
    [11.0, 13.0]
    """
    step, backwards = _as_step(step_function), get_default_override(RecurrenceFrom, go_backwards=go_backwards)
    arguments = [Placeholder(name=argument.name) for argument in step.signature]
    result = _run_steps(step, arguments[:-1], arguments[-1], backwards, return_full_state)
    return named(Function.of_call(result._call, signature=arguments), name)


def Recurrence(
    step_function: Any,
    go_backwards: Any = DEFAULT_FALSE,
    initial_state: Any = _DEFAULT_STATE,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """The first state after each step of ``step_function(*states, x)``, or all the states.

    `initial_state` is one value for all the states, or a tuple of one for each.

    >>> C.layers.Recurrence(C.plus)(C.sequence.input_variable(1)).eval([[[1], [2], [3]]])[0].tolist()
    [[1.0], [3.0], [6.0]]
    """
    step, backwards = _as_step(step_function), get_default_override(Recurrence, go_backwards=go_backwards)
    initial = initial_states(get_default_override(Recurrence, initial_state=initial_state))
    initial = (
        initial.outputs if isinstance(initial, Function) else initial if isinstance(initial, tuple) else (initial,)
    )
    if len(initial) not in (1, len(step.outputs)):
        raise ValueError(f"Recurrence: {len(initial)} initial states for a step function with {len(step.outputs)}")
    initial = initial * (len(step.outputs) // len(initial))
    return named(Function(lambda x: _run_steps(step, initial, x, backwards, return_full_state)), name)


def Fold(
    folder_function: Any,
    go_backwards: Any = DEFAULT_FALSE,
    initial_state: Any = _DEFAULT_STATE,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """As `Recurrence`, but only the state after the whole sequence.

    >>> C.layers.Fold(C.plus)(C.sequence.input_variable(1)).eval([[[1], [2], [3]]]).tolist()
    [[6.0]]
    """
    backwards = get_default_override(Fold, go_backwards=go_backwards)
    initial = get_default_override(Fold, initial_state=initial_state)
    recurrence = Recurrence(folder_function, backwards, initial, return_full_state)
    end = ops.sequence.first if backwards else ops.sequence.last

    def ends(*states: Any) -> Any:
        return tuple(map(end, states)) if return_full_state else end(states[0])

    return named(recurrence >> ends, name)


def Delay(T: int = 1, initial_state: Any = _DEFAULT_STATE, name: str = "") -> Function:
    """The input as it was T steps earlier, or later if T is negative.

    >>> C.layers.Delay(initial_state=9)(C.sequence.input_variable(1)).eval([[[1], [2]]])[0].tolist()
    [[9.0], [1.0]]
    """
    initial = initial_states(get_default_override(Delay, initial_state=initial_state))
    return BlockFunction("Delay", name)(lambda x: ops.sequence.delay(x, initial, T))


def PastValueWindow(window_size: int, axis: Any, go_backwards: Any = DEFAULT_FALSE, name: str = "") -> Function:
    """A sequence's last steps along a static axis, newest first; and 1 for each of those that it has, else 0.

    With `go_backwards`, its first steps, oldest first. The outputs are named "value" and "valid".

    >>> window = C.layers.PastValueWindow(3, axis=-2)(C.sequence.input_variable(1))
    >>> [output.ravel().tolist() for output in window([[[1], [2]]])]
    [[2.0, 1.0, 0.0], [1.0, 1.0, 0.0]]
    """
    if not 0 < window_size <= MAX_WINDOW:
        raise ValueError(f"PastValueWindow: window_size must be from 1 to {MAX_WINDOW}, not {window_size}")
    backwards = get_default_override(PastValueWindow, go_backwards=go_backwards)
    end, way = (ops.sequence.first, -1) if backwards else (ops.sequence.last, 1)

    def window(x: Any, name: str) -> Function:
        # Slices would do, but CNTK could not run a saved model on sequences shorter than the window.
        steps = [end(ops.sequence.delay(x, 0, way * step)) for step in range(window_size)]
        return ops.splice(*steps, axis=axis, name=name)

    return BlockFunction("PastValueWindow", name)(
        lambda x: (window(x, "value"), window(ops.sequence.broadcast_as([1], x), "valid"))
    )


def UnfoldFrom(
    generator_function: Any, until_predicate: Any = None, length_increase: float = 1, name: str = ""
) -> Function:
    """``(initial state, a sequence) ->`` what comes of applying `generator_function` to its own state again and again.

    The generator gives the next state, or an output and the next state. There are `length_increase` steps for each
    step of the sequence; the result ends early with the first output for which `until_predicate` is 1.

    >>> doubling = C.layers.UnfoldFrom(lambda s: 2 * s, until_predicate=lambda s: C.greater(s, 5))
    >>> doubling(C.constant(1), C.sequence.input_variable(())).eval([[0] * 9])[0].tolist()
    [2.0, 4.0, 8.0]
    """
    generator = Function(generator_function)
    if len(generator.signature) != 1 or len(generator.outputs) > 2:
        raise TypeError("UnfoldFrom: a generator takes a state, and gives the next or an output and the next")

    def unfold(initial_state: Any, dynamic_axes_like: Any) -> Function:
        steps, state = dynamic_axes_like, Placeholder()
        if length_increase != 1:
            steps = ops.sequence.where(ops.sequence.broadcast_as(length_increase, steps))
        made = generator(ops.sequence.past_value(state, initial_state, name="unfold_prev_state")).outputs
        output, next_state = made[0], ops.reconcile_dynamic_axes(made[-1], steps, "unfold_new_state")
        ops.combine([output, next_state]).replace_placeholders({state: next_state})
        if until_predicate is None:
            return ops.combine([output], name="unfold_output")
        has_ended = ops.sequence.past_value(until_predicate(output))
        is_open = Recurrence(ops.element_times, False, 1, name="valid_frames")(1 - has_ended)
        return ops.sequence.gather(output, is_open, name="valid_output")

    return named(Function(unfold), name)
