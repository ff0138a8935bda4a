"""Layers that run a step function along sequences."""

from collections.abc import Sequence
from typing import Any

from cntkpy import ops
from cntkpy._graph.function import Function
from cntkpy._graph.options import default_override_or, get_default_override
from cntkpy._graph.variables import Placeholder
from cntkpy.layers.blocks import DEFAULT_FALSE
from cntkpy.layers.higher_order_layers import named

__all__ = ["Fold", "Recurrence", "RecurrenceFrom"]

_DEFAULT_STATE = default_override_or(0)


def _as_step(step_function: Any) -> Function:
    step = step_function if isinstance(step_function, Function) else Function(step_function)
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

    >>> C.layers.Recurrence(C.plus)(C.sequence.input_variable(())).eval([[1, 2, 3]])[0].tolist()
    [1.0, 3.0, 6.0]
    """
    step, backwards = _as_step(step_function), get_default_override(Recurrence, go_backwards=go_backwards)
    initial = get_default_override(Recurrence, initial_state=initial_state)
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

    >>> C.layers.Fold(C.plus)(C.sequence.input_variable(())).eval([[1, 2, 3]]).tolist()
    [6.0]
    """
    backwards = get_default_override(Fold, go_backwards=go_backwards)
    initial = get_default_override(Fold, initial_state=initial_state)
    recurrence = Recurrence(folder_function, backwards, initial, return_full_state)
    end = ops.sequence.first if backwards else ops.sequence.last

    def ends(*states: Any) -> Any:
        return tuple(map(end, states)) if return_full_state else end(states[0])

    return named(recurrence >> ends, name)
