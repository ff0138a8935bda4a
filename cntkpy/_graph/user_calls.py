"""A user function as callbacks in a plan.

One callback runs `forward` and one `backward`. Their nodes are tokens that only set the order: each leaves its arrays
in the run's notes, and a further callback fetches each array. In a recurrence that happens a step at a time, but
what is not on the cycle is fetched, or supplied, for all steps together. A function whose results have sizes
or sequence lengths of its own choosing runs `forward` earlier, as a step of the preparation.
"""

from collections.abc import Hashable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.devices import resolve_device
from cntkpy._graph.axis import rows_of
from cntkpy._graph.preparation import Preparation
from cntkpy._graph.variables import VariableType
from cntkpy._runtime.conversion import Slot, to_samples
from cntkpy._runtime.samples import Samples
from cntkpy._runtime.values import Value, samples_for


class _Part(NamedTuple):
    """What one call of the user's code covers: a whole minibatch, or the step of a loop that starts at `first`."""

    bindings: Any
    rows: ir.Rows | None
    first: int | None
    size: int

    def sequences(self) -> np.ndarray:
        """Which sequence each row of the step is from."""
        assert self.rows is not None
        return self.bindings.array(ir.Index(self.rows, "sequence"))[self.first :][: self.size]


def decides_sizes(inputs: Sequence[VariableType], outputs: Sequence[VariableType]) -> bool:
    """Whether an output has a free size, or a sequence axis that no input has."""
    known = {type.dynamic_axes for type in inputs}
    return any(min(x.shape, default=1) < 0 or (x.dynamic_axes[1:] and x.dynamic_axes not in known) for x in outputs)


class UserCall:
    """One lowering of one call. `instance` is the user's object."""

    def __init__(
        self, instance: Any, inputs: Sequence[VariableType], outputs: Sequence[VariableType], is_training: bool
    ) -> None:
        self.instance, self.inputs, self.outputs, self.is_training = instance, inputs, outputs, is_training
        self.call = instance._call
        if not any(type.dynamic_axes for type in inputs) and any(type.dynamic_axes for type in outputs):
            raise ValueError("an output has a batch axis, which no input has")
        self.rows = next(filter(ir.is_sequence, (rows_of(type.dynamic_axes) for type in [*outputs, *inputs])), None)
        self.token = ir.Type(np.dtype(np.float32), (), self.rows)

    def lower(self, operands: Sequence[ir.Node], preparation: Preparation) -> list[ir.Node]:
        forward = self._forward
        if decides_sizes(self.inputs, self.outputs):
            keys = [feed.options["key"] for feed in preparation.computed(*map(ir.dense, operands))]
            shapes = preparation.observe(partial(copy(self)._forward_early, keys))
            self.outputs = [type._replace(shape=shape) for type, shape in zip(self.outputs, shapes, strict=True)]
            forward = self._part  # type: ignore[assignment]
        token = ir.callback(forward, operands, self.token, self._input_gradients)
        return [
            self._fetched(token, ("output", index), type, partial(self._supply, index) if type.needs_gradient else None)
            for index, type in enumerate(self.outputs)
        ]

    def _fetched(self, token: ir.Node, key: Hashable, type: VariableType, gradient: Any = None) -> ir.Node:
        rows = rows_of(type.dynamic_axes)

        def fetch(call: ir.HostCall) -> None:
            call.result[...] = self._read(key, rows, call.context, call.first_row, call.result)

        return ir.callback(fetch, [token], ir.Type(np.dtype(type.dtype), type.shape, rows), gradient)

    def _supply(self, index: int, dy: ir.Node, node: ir.Node, token: ir.Node) -> list[ir.Node]:
        def keep(call: ir.HostCall) -> None:
            self._notes(call.context, ("dy", index))[call.first_row] = call.inputs[0].copy()
            call.result[...] = 0

        return [ir.callback(keep, [dy], self.token)]

    def _input_gradients(self, supplied: ir.Node, forward: ir.Node, *operands: ir.Node) -> list[ir.Node | None]:
        token = ir.callback(self._backward, [supplied, forward], self.token)
        return [
            self._fetched(token, ("dx", index), type) if type.needs_gradient else None
            for index, type in enumerate(self.inputs)
        ]

    def _notes(self, bindings: Any, key: Hashable) -> dict[int | None, Any]:
        """By the first row of a step; under None if they are for the whole minibatch."""
        return bindings.notes.setdefault((self.call, key), {})

    def _read(self, key: Hashable, rows: ir.Rows | None, bindings: Any, first: int | None, like: np.ndarray) -> Any:
        notes = self._notes(bindings, key)
        if first in notes or not notes:
            return notes.get(first, 0)
        if first is not None:
            return notes[None][first : first + len(like)]
        steps = [notes[start] for start in sorted(notes)]  # type: ignore[type-var]
        return np.concatenate(steps) if ir.is_sequence(rows) else sum(steps)

    def _part(self, call: ir.HostCall) -> _Part:
        call.result[...] = 0
        return _Part(call.context, self.rows, call.first_row, call.result.size)

    def _given(self, array: np.ndarray, type: VariableType, part: _Part) -> Any:
        """A copy of the array in the form that users know. A step is a batch of sequences of length 1."""
        rows, lengths = rows_of(type.dynamic_axes), None
        if rows is None or (rows == ir.BATCH and part.first is None):
            array = array.copy()
        elif rows == ir.BATCH:
            array = array[part.sequences()]
        elif part.first is None:
            array, lengths = array[part.bindings.array(ir.Index(rows, "unpack"))], part.bindings.packings[rows].lengths
        else:
            array, lengths = array.copy(), np.ones(len(array), np.int64)
        if lengths is None and not type.is_sparse:
            return array if self.instance.as_numpy else Value(array)
        value = Value.from_samples(to_samples(Samples(array.reshape(-1, *type.shape), type.shape, lengths), type))
        return value if not self.instance.as_numpy else value.asarray() if lengths is None else value.as_sequences()

    def _taken(self, data: Any, type: VariableType, part: _Part, label: str) -> np.ndarray:
        """The inverse of `_given`."""
        label, rows = f"{label} of {self.instance.op_name}", rows_of(type.dynamic_axes)
        if data is None:
            raise ValueError(f"{label} was not given a value")
        samples = samples_for(Slot(type.shape, type.dtype, False, type.dynamic_axes, label), data)
        array = samples.dense()
        if rows is None:
            return array[0].copy()
        if samples.lengths is not None and part.first is None and rows not in part.bindings.packings:
            if samples.batch_size != part.bindings.count(ir.BATCH):
                raise ValueError(f"{label} has {samples.batch_size} sequences, unlike the inputs")
            part.bindings.derive(rows, samples.lengths)
        due = part.bindings.count(rows) if part.first is None else part.size
        packing = part.bindings.packings.get(rows) if part.first is None else None
        if len(array) != due or (packing and not np.array_equal(samples.lengths, packing.lengths)):  # type: ignore[arg-type]
            raise ValueError(f"{label} has {len(array)} samples in {samples.batch_size} sequences, unlike the inputs")
        if part.first is None or rows != ir.BATCH:
            return array[part.bindings.array(ir.Index(rows, "pack"))] if packing else array.copy()
        spread = np.zeros((part.bindings.count(rows), *type.shape), type.dtype)
        spread[part.sequences()] = array
        return spread

    def _forward(self, call: ir.HostCall) -> None:
        self._forward_part(call.inputs, self._part(call))

    def _forward_early(self, keys: list[Hashable], bindings: Any) -> tuple[tuple[int, ...], ...]:
        """Gives the shapes of the outputs."""
        # When they are new, the steps are gone through again for the compilation.
        if not self._notes(bindings, "state"):
            self._forward_part([bindings.array(key) for key in keys], _Part(bindings, self.rows, None, 0))
        arrays = [self._notes(bindings, ("output", index))[None] for index in range(len(self.outputs))]
        return tuple(array.shape[bool(x.dynamic_axes) :] for array, x in zip(arrays, self.outputs, strict=True))

    def _forward_part(self, arrays: Sequence[np.ndarray], part: _Part) -> None:
        outputs = self.instance.outputs
        data = tuple([self._given(array, type, part) for array, type in zip(arrays, self.inputs, strict=True)])
        arguments, retained = data[0] if len(data) == 1 else data, set(outputs) if self.is_training else set()
        results = dict.fromkeys(outputs)
        if len(outputs) > 1:
            state = self.instance.forward(arguments, results, resolve_device(), retained)
        else:
            state, results[outputs[0]] = self.instance.forward(arguments, resolve_device(), retained)
        self._notes(part.bindings, "state")[part.first] = state, part.size
        for index, (output, type) in enumerate(zip(outputs, self.outputs, strict=True)):
            array = self._taken(results[output], type, part, f"output {index}")
            self._notes(part.bindings, ("output", index))[part.first] = array

    def _backward(self, call: ir.HostCall) -> None:
        part, states = self._part(call), self._notes(call.context, "state")
        for first in states if part.first is None else [part.first]:
            state, size = states[first]
            self._backward_part(state, part._replace(first=first, size=size))

    def _backward_part(self, state: Any, part: _Part) -> None:
        instance, roots = self.instance, {}
        for index, (output, type) in enumerate(zip(instance.outputs, self.outputs, strict=True)):
            dy = np.empty_like(self._notes(part.bindings, ("output", index))[part.first])
            dy[...] = self._read(("dy", index), rows_of(type.dynamic_axes), part.bindings, part.first, dy)
            roots[output] = self._given(dy, type, part)
        given, inputs = roots if len(roots) > 1 else roots.popitem()[1], instance.inputs
        found = {x: None for x, type in zip(inputs, self.inputs, strict=True) if type.needs_gradient}
        if len(inputs) > 1:
            instance.backward(state, given, found)
        else:
            found[inputs[0]] = instance.backward(state, given)
        for index, (variable, type) in enumerate(zip(inputs, self.inputs, strict=True)):
            # A variable that is passed twice has one gradient.
            if type.needs_gradient and (gradient := found.pop(variable, None)) is not None:
                array = self._taken(gradient, type, part, f"the gradient for input {index}")
                self._notes(part.bindings, ("dx", index))[part.first] = array
