"""Binds users' data to a graph's inputs and runs a plan, compiling it on first use."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cntkpy import _ir as ir
from cntkpy._graph.axis import rows_of
from cntkpy._graph.collection import collector_paused
from cntkpy._graph.histories import History, bind_histories
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.preparation import Key, Stages, Step
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import flow_of
from cntkpy._runtime.executable import Bindings, Executable
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy._runtime.values import Value, samples_for

_CSR = sp.csr_matrix, sp.csr_array

# Free sizes need a plan for each shape. This many are kept.
MOST_PLANS = 64


class Variant(NamedTuple):
    """The plan for some input shapes, and for carrying on or not."""

    executable: Executable
    types: list[ir.Type]  # of the results, histories aside
    histories: list[History]
    detail: Any  # whatever the builder wants back
    steps: dict[Key, Step]  # that lead to it


class Runner:
    """Runs what `build` makes of the lowered graph of some variables: IR roots, and a detail of its own choosing."""

    def __init__(
        self, variables: Sequence[Variable], build: Callable[[Lowering], tuple[list[ir.Node], Any]], is_training: bool
    ) -> None:
        self.is_training = is_training
        self.flow, self.build = flow_of(variables, whole_blocks=False), build
        leaves = [x for x in self.flow.order if x.call is None and x not in self.flow.aliases]
        if unbound := [leaf for leaf in leaves if leaf.is_placeholder]:
            raise ValueError(f"the function cannot run until its placeholders are replaced: {unbound}")
        self.inputs = {leaf: rows_of(leaf.dynamic_axes) for leaf in leaves if leaf.is_input}
        self.open_inputs = [x for x in self.inputs if min(x.shape, default=1) < 0]
        batched = [x for x, rows in self.inputs.items() if rows == ir.BATCH]
        self.plain_inputs = {x: (x.shape, np.dtype(x.dtype), len(x.shape) + 1, x.is_sparse) for x in batched}
        self.variants: dict[Key, Variant] = {}
        self.steps: dict[Key, Step] = {}
        self.carried: dict[Variable, np.ndarray] = {}

    def _by_variable(self, arguments: Any) -> Mapping[Any, Any]:
        if not isinstance(arguments, Mapping):
            if arguments is not None and len(self.inputs) != 1:
                raise ValueError(f"data must be a dictionary unless there is one input; there are {list(self.inputs)}")
            arguments = {} if arguments is None else dict.fromkeys(self.inputs, arguments)
        found = {}
        for key, data in arguments.items():
            if isinstance(key, str):
                named = [variable for variable in self.inputs if key in (variable.name, variable.uid)]
                if len(named) > 1:
                    raise ValueError(f"{len(named)} inputs are named {key!r}")
                key = named[0] if named else key
            found[key if isinstance(key, Variable | str) else getattr(key, "output", key)] = data
        if missing := [variable for variable in self.inputs if variable not in found]:
            raise ValueError(f"no data for {missing}; data was given for {list(found)}")
        return found

    def bind(self, arguments: Any) -> tuple[Variant, Bindings]:
        """`arguments` maps inputs or their names to data. All or each may be paired with sequence start flags."""
        all_starts = None
        if type(arguments) is tuple and len(arguments) == 2:
            arguments, all_starts = arguments
        if type(arguments) is not dict or not self.inputs.keys() <= arguments.keys():
            arguments = self._by_variable(arguments)
        bindings, shapes = Bindings(), {}
        for variable, rows in self.inputs.items():
            data, starts = arguments[variable], all_starts
            if type(data) is tuple and len(data) == 2 and ir.is_sequence(rows):
                data, starts = data
            samples = _as_it_is(data, self.plain_inputs.get(variable)) if starts is None else None
            samples = samples or samples_for(variable, data, starts)
            bindings.add(variable, rows, samples)
            if variable in self.open_inputs:
                shapes[variable] = samples.shape
        key: Key = (*shapes.values(), *bindings.continues)
        start = key
        if bindings.continues:
            bindings.notes["carried"] = self.carried
        while step := self.steps.get(key):
            key += (step(bindings),)
        variant = self.variants.get(key) or self._compile(shapes, Stages(start, bindings, self.steps))
        if bindings.continues:
            bind_histories(variant.histories, bindings)
        return variant, bindings

    @collector_paused()
    def _compile(self, shapes: Mapping[Variable, tuple[int, ...]], stages: Stages) -> Variant:
        lowering = Lowering(self.flow, shapes, stages, self.is_training)
        roots, detail = self.build(lowering)
        executable = Executable(
            stages.with_earlier_draws([*roots, *lowering.effects, *(history.node for history in lowering.histories)])
        )
        types = [root.type for root in roots if not root.op.is_effect]
        variant = Variant(executable, types, lowering.histories, detail, stages.steps)
        self.variants = dict([*self.variants.items(), (stages.key, variant)][-MOST_PLANS:])
        self.steps = {key: step for kept in self.variants.values() for key, step in kept.steps.items()}
        return variant

    def run(self, variant: Variant, bindings: Bindings, resident: Container[int] = ()) -> list[np.ndarray]:
        """On a GPU, the results at the `resident` positions stay there, as TensorViews."""
        results = variant.executable.run(bindings, variant.executable.room(bindings, resident) if resident else None)
        if variant.histories:
            count = len(variant.types)
            self.carried = {
                history.delay: array for history, array in zip(variant.histories, results[count:], strict=True)
            }
            del results[count:]
        return results


def _as_it_is(data: Any, form: object) -> Samples | None:
    """Data that needs no conversion, which would cost more than a small plan."""
    kind = type(data)
    if kind is np.ndarray and (data.shape[1:], data.dtype, data.ndim, False) == form:
        return Samples(data, data.shape[1:]) if data.flags.carray and len(data) else None
    if kind in _CSR and ((shape := data.shape[1:]), data.data.dtype, 2, True) == form and len(data.indptr) > 1:
        return Samples(SparseRows.from_matrix(data), shape)
    return None


def present(variable: Variable, type: ir.Type, array: np.ndarray, bindings: Bindings, as_numpy: bool = True) -> Any:
    """A result as users get it: an array, a list of arrays for sequences, CSR matrices if sparse, or a Value."""
    is_sparse = variable.is_sparse or (type.sparse and not as_numpy)
    if as_numpy and not is_sparse and not ir.is_sequence(type.rows):
        return array
    if type.rows is None and not is_sparse:
        return Value(array)
    array = np.asarray(array) if is_sparse else array
    samples = bindings.samples(type, array)
    if as_numpy and not is_sparse:
        return samples.sequences()
    if is_sparse:
        rows = SparseRows.from_matrix(array.reshape(-1, type.shape[-1]))
        samples = Samples(rows, samples.shape, samples.lengths, samples.continues)
    value = Value.from_samples(samples)
    return value if not as_numpy else value.asarray() if samples.lengths is None else value.as_sequences()
