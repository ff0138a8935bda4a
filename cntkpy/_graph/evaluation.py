"""What `eval`, `grad`, `forward` and `backward` do, with the plans that they keep."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.devices import DeviceDescriptor, on_device, resolve_device
from cntkpy._core.tensor_view import TensorView, contiguous_view
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.runner import Runner, present
from cntkpy._graph.variables import Variable
from cntkpy._ir.effects import ASSIGN
from cntkpy._ir.products import sparse_terms
from cntkpy._runtime.conversion import Slot
from cntkpy._runtime.executable import Bindings, Executable, input_node, output_node
from cntkpy._runtime.values import samples_for

Variables = tuple[Variable, ...]
Direct = Callable[[Any], list[np.ndarray] | None]


def _gradient_type(gradient: ir.Node) -> ir.Type:
    """As a Value, the gradient of a table that sparse data looks up is sparse."""
    return gradient.type._replace(sparse=bool(gradient.shape and sparse_terms(gradient)))


def _copied(array: np.ndarray | TensorView) -> np.ndarray | TensorView:
    return contiguous_view(array, copies=True) if isinstance(array, TensorView) else array.copy()


class _Backward:
    """The gradient half of a program, cut off from the forward half, whose values it gets as feeds."""

    def __init__(self, lowering: Lowering, roots: Variables) -> None:
        self.types = {root: lowering[root].type._replace(sparse=False) for root in roots}
        self.wanted = [variable for variable in lowering.nodes if variable.needs_gradient]
        self.executables: dict[Variables, Executable] = {}
        assignments = [effect for effect in lowering.effects if effect.op is ASSIGN]
        lowering.effects[:] = [effect for effect in lowering.effects if effect.op is not ASSIGN]
        forward = set(ir.ordered([*(lowering[root] for root in roots), *(x.inputs[1] for x in assignments)]))
        seeds = {root: input_node(("seed", root), type) for root, type in self.types.items()}
        gradients = lowering.gradients(seeds, self.wanted, has_effects=False)
        # Views and sparse rows cost nothing to make again. Parameters are read as they are by then.
        kept = {x for x in forward if x.op.kind in (ir.Kind.ELEMENTWISE, ir.Kind.KERNEL) and not x.type.sparse}
        cut = ir.rewrite(gradients + assignments, lambda node, old: ir.feed(old, old.type) if old in kept else node)
        self.gradients = dict(zip(self.wanted, cut, strict=False))
        self.assignments = cut[len(gradients) :]
        self.saved = [x.options["key"] for x in ir.ordered(cut) if isinstance(x.options.get("key"), ir.Node)]

    def executable(self, variables: Variables) -> Executable:
        if missing := [variable for variable in variables if variable not in self.gradients]:
            raise ValueError(f"backward: {missing[0]!r} does not need a gradient, or the outputs do not depend on it")
        if variables not in self.executables:
            self.executables[variables] = Executable(
                [output_node(self.gradients[x]) for x in variables] + self.assignments
            )
        return self.executables[variables]


class BackPropState(NamedTuple):
    """What `Function.forward` keeps for `Function.backward`."""

    program: _Backward
    bindings: Bindings
    device: DeviceDescriptor


def _direct_way(runner: Runner, variables: Variables) -> Direct:
    """It takes arrays that are just as the plan wants them and gives the variables' values, or else gives None."""
    variant = runner.variants.get(())
    is_plain = all(rows == ir.BATCH for rows in runner.inputs.values()) and not any(x.is_sparse for x in variables)
    if variant and is_plain and set(variant.executable.feeds) == set(runner.inputs):
        return partial(variant.executable.plan.run_by_key, variant.executable.feeds)
    return lambda arguments: None


class Evaluation:
    """The plans of one function."""

    def __init__(self) -> None:
        self.runners: dict[Hashable, Runner] = {}
        self.direct: dict[Hashable, Direct] = {}
        self.carried: dict[Variable, np.ndarray] = {}

    def _run(
        self, runner: Runner, arguments: Any, fetched: int | None = None
    ) -> tuple[list[np.ndarray], list[ir.Type], Any, Bindings]:
        """On a GPU, the results after the first `fetched` stay there."""
        runner.carried = self.carried
        variant, bindings = runner.bind(arguments)
        results = runner.run(variant, bindings, () if fetched is None else range(fetched, len(variant.types)))
        if variant.histories:
            self.carried = {**self.carried, **runner.carried}
        return results, variant.types, variant.detail, bindings

    def forward(
        self, arguments: Any, outputs: Variables, kept: Variables, as_numpy: bool
    ) -> tuple[BackPropState | None, dict[Variable, Any]]:
        key = outputs, kept
        if as_numpy and key in self.direct and (results := self.direct[key](arguments)):
            return None, dict(zip(outputs, results, strict=False))

        def build(lowering: Lowering) -> tuple[list[ir.Node], _Backward | None]:
            backward = _Backward(lowering, kept) if kept else None
            return [output_node(lowering[output]) for output in outputs] + (
                backward.saved if backward else []
            ), backward

        runner = self.runners.get(key) or self.runners.setdefault(
            key, Runner([*outputs, *kept], build, is_training=bool(kept))
        )
        results, types, backward, bindings = self._run(runner, arguments, len(outputs) * as_numpy)
        values = {
            x: present(x, type, array, bindings, as_numpy)
            for x, type, array in zip(outputs, types, results, strict=False)
        }
        if backward is None:
            if key not in self.direct:
                self.direct[key] = _direct_way(runner, outputs)
            return None, values
        # The caller may reuse its arrays before the backward pass.
        bindings.arrays = {key: _copied(array) for key, array in bindings.arrays.items()}
        bindings.arrays.update(zip(backward.saved, results[len(outputs) :], strict=True))
        return BackPropState(backward, bindings, resolve_device()), values

    def shortcuts(self, output: Variable) -> tuple[Direct, Callable[[Any], Any]]:
        """Two ways to evaluate the output again: the direct one, and one that takes any arguments."""
        runner = self.runners[(output,), ()]

        def evaluate(arguments: Any) -> Any:
            results, types, _, bindings = self._run(runner, arguments)
            return present(output, types[0], results[0], bindings)

        return self.direct[(output,), ()], evaluate

    def grad(self, arguments: Any, root: Variable, wanted: Variables, outputs: Variables, as_numpy: bool) -> list[Any]:
        """The gradients, then the values of the outputs."""
        key = root, wanted, outputs
        if as_numpy and key in self.direct and (results := self.direct[key](arguments)):
            return results

        def build(lowering: Lowering) -> tuple[list[ir.Node], list[ir.Type]]:
            gradients = lowering.gradients({root: ir.filled(1, lowering[root].type)}, wanted)
            roots = [output_node(node) for node in gradients + [lowering[output] for output in outputs]]
            return roots, [*map(_gradient_type, gradients), *(node.type for node in roots[len(wanted) :])]

        runner = self.runners.get(key) or self.runners.setdefault(
            key, Runner([root, *outputs], build, is_training=True)
        )
        results, _, types, bindings = self._run(runner, arguments, None if as_numpy else 0)
        if key not in self.direct:
            self.direct[key] = _direct_way(runner, wanted + outputs)
        return [present(*item, bindings, as_numpy) for item in zip(wanted + outputs, types, results, strict=True)]


def backward(
    state: BackPropState, root_gradients: Mapping[Variable, Any], variables: Sequence[Variable], as_numpy: bool
) -> dict[Variable, Any]:
    if not isinstance(state, BackPropState):
        raise ValueError("backward needs the state that `forward` returns when it is given `keep_for_backward`")
    program, bindings, device = state
    if device is not resolve_device():
        return on_device(device, backward, state, root_gradients, variables, as_numpy)
    if unknown := [root for root in root_gradients if root not in program.types]:
        raise ValueError(f"backward: {unknown[0]!r} was not among `keep_for_backward`")
    for root, type in program.types.items():
        if root in root_gradients:
            slot = Slot(type.shape, type.dtype, False, root.dynamic_axes, f"the gradient of {root.name or root.uid}")
            bindings.add(("seed", root), type.rows, samples_for(slot, root_gradients[root]))
        else:
            rows = () if type.rows is None else (bindings.count(type.rows),)
            bindings.arrays["seed", root] = np.zeros(rows + type.shape, type.dtype)
    executable = program.executable(tuple(variables))
    results = executable.run(bindings, executable.room(bindings, () if as_numpy else range(len(variables))))
    return {
        variable: present(variable, _gradient_type(program.gradients[variable]), array, bindings, as_numpy)
        for variable, array in zip(variables, results, strict=True)
    }
