"""Serving a model: one sequence a call, from the caller's buffers into the caller's buffers."""

import copy
import os
from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np

from cntkpy._core.devices import DeviceDescriptor, on_device, resolve_device
from cntkpy._core.stream import Stream
from cntkpy._graph import late
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.function import Function, variables_in
from cntkpy._graph.variables import Variable
from cntkpy.config.network import Network
from cntkpy.eval.buffers import check_count, check_outputs, check_room, checked_inputs, fill
from cntkpy.eval.configured import served_model
from cntkpy.eval.program import Program
from cntkpy.eval.schema import VariableSchema


class ModelEvaluator:
    """Evaluates a `Function` or an NDL `Network` with the least work for each call. Use one for each thread.

    It stays on its `device`, by default the one in use when it is made.

    >>> x = C.sequence.input_variable(1)
    >>> evaluator = C.eval.ModelEvaluator(C.plus(x, C.sequence.past_value(x), name="pairs"))
    >>> evaluator.start(["pairs"])
    >>> outputs = evaluator.output_schema.create_buffers([10])
    >>> evaluator.forward_pass([[1, 2, 3]], outputs)[0].tolist()
    [1.0, 3.0, 5.0]
    >>> evaluator.forward_pass([[4]], outputs, reset=False)[0].tolist()
    [7.0]
    """

    def __init__(self, model: Function | Variable | Network, device: DeviceDescriptor | None = None) -> None:
        self.device = resolve_device(device)
        self._network = model if isinstance(model, Network) else Network.of(model)
        self._program = Program(variables_in(self._network.outputs), self._network.inputs)
        self._is_started = False
        self._forget()

    @classmethod
    def from_config(cls, config: Any, dtype: Any = None) -> Self:
        """The network that a config describes in NDL, or the model at its `modelPath`.

        `config` is text, a path or a dictionary. `dtype` overrides its `precision`.

        >>> evaluator = C.eval.ModelEvaluator.from_config('''
        ...     run = NDLNetworkBuilder
        ...     NDLNetworkBuilder = [
        ...         x = Input(2, tag=feature)
        ...         total = Times(Constant(1, cols=2), x, tag=output)
        ...     ]''')
        >>> evaluator.start()
        >>> evaluator.forward_pass([[3, 4]])[0].tolist()
        [7.0]
        """
        return cls(*served_model(config, dtype))

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: DeviceDescriptor | None = None) -> Self:
        """The model in a file that `load_model` reads."""
        return cls(late.load_model(path), device)

    @property
    def input_schema(self) -> VariableSchema:
        """The inputs on which the outputs depend."""
        return VariableSchema(self._program.input_schema)

    @property
    def output_schema(self) -> VariableSchema:
        """The outputs that `start` chose; before that, the model's own."""
        return VariableSchema(self._program.output_schema)

    def _forget(self) -> None:
        self._stream: Stream = self._program.new_stream()

    def start(self, outputs: Any = ()) -> None:
        """Choose the outputs, by default the model's own, from any of its nodes or their names.

        Recurrent state and epoch accumulators begin afresh.
        """
        chosen = [
            variable
            for item in (outputs if isinstance(outputs, list | tuple) else [outputs])
            for variable in variables_in([self._network[item] if isinstance(item, str) else item])
        ] or list(variables_in(self._network.outputs))
        if not chosen:
            raise ValueError("the network has no output nodes; name the nodes to evaluate")
        if sparse := [variable for variable in chosen if variable.is_sparse]:
            raise ValueError(f"the output {sparse[0]!r} is sparse; outputs must be dense")
        if chosen != list(self._program.outputs):
            self._program = Program(chosen, self._network.inputs)
        self._program.accumulators.reset()
        self._is_started = True
        self._forget()

    def clone(self) -> Self:
        """An evaluator with the same weights and outputs, and fresh state of its own. The two can run at once.

        >>> first = C.eval.ModelEvaluator(C.input_variable(1) * 2)
        >>> first.start()
        >>> first.clone().forward_pass([[4]])[0].tolist()
        [8.0]
        """
        twin = copy.copy(self)
        if Accumulators([*self._network.variables, *self._program.outputs]):
            # Their totals belong to the graph, so the clone needs a graph of its own.
            twin._network, outputs = self._network.copied(self._program.outputs)
            twin._program = Program(outputs, twin._network.inputs)
        twin._forget()
        return twin

    def forward_pass(
        self, inputs: Sequence[Any], outputs: Sequence[np.ndarray] | None = None, reset: bool = True
    ) -> list[np.ndarray]:
        """Evaluate one sequence, or one batch if no input is a sequence. A call that fails changes no state.

        Args:
            inputs: In the order of `input_schema`, each an array of whole samples, a `SparseBuffer`, or a scipy.sparse
                matrix with a row for each sample.
            outputs: In the order of `output_schema`, the arrays to write to. Without them, flat ones are allocated.
            reset: If False, the sequence carries on from that of the previous call.

        Returns:
            The parts of `outputs` that were filled.
        """
        return self._stream.run(inputs, outputs, reset) or self._checked_pass(inputs, outputs, reset)

    def _checked_pass(self, inputs: Sequence[Any], outputs: Any, reset: bool) -> list[np.ndarray]:
        program, stream = self._program, self._stream
        if not self._is_started:
            raise RuntimeError("call start before forward_pass")
        check_count("input", program.input_schema, inputs)
        if outputs is not None:
            check_count("output", program.output_schema, outputs)
        inputs = checked_inputs(program.input_schema, inputs)
        if results := stream.run(inputs, outputs, reset):
            return results
        if outputs is not None:
            check_outputs(program.output_schema, outputs)
        if program.is_recurrent and not reset and stream.state is None:
            raise RuntimeError("reset=False carries on from the previous pass, but there has been none since start")
        if stream.busy:
            raise RuntimeError("another thread is using this evaluator; give each thread a clone")
        stream.busy, totals = program.is_recurrent, program.accumulators.saved()
        try:
            return on_device(self.device, self._general_pass, inputs, outputs, reset)
        except ValueError:
            program.accumulators.restore(totals)
            raise
        finally:
            stream.busy = False

    def _general_pass(self, inputs: Sequence[Any], outputs: Any, reset: bool) -> list[np.ndarray]:
        program, stream = self._program, self._stream
        variant, bindings = program.bind(inputs, None if reset else stream.state)
        buffers = list(zip(program.output_schema, outputs or (), variant.types, strict=False))
        for layout, buffer, type in buffers:
            check_room(layout, buffer, bindings.counts.get(type.rows, 0) * prod(type.shape))
        results = variant.executable.run(bindings)
        results, state = results[: len(variant.types)], results[len(variant.types) :]
        # Some lengths are known only now.
        for (layout, buffer, _), result in zip(buffers, results, strict=False):
            check_room(layout, buffer, result.size)
        stream.state = state
        program.remember(inputs, variant, bindings, state)
        if outputs is None:
            return [result.reshape(-1) for result in results]
        return list(map(fill, outputs, results, strict=True))
