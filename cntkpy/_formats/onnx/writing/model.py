"""A whole model: its inputs, its nodes and loops in order, and its outputs."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from cntkpy import _ir as ir
from cntkpy._compiler.loops import Loop, find_loops
from cntkpy._formats.onnx.notes import write_note
from cntkpy._formats.onnx.writing import samples, steps
from cntkpy._formats.onnx.writing.graphs import code_of
from cntkpy._formats.onnx.writing.program import Program, UnsupportedError
from cntkpy._formats.onnx.writing.rewriting import rewritten
from cntkpy._formats.onnx.writing.scopes import Body, Scope, Steps
from cntkpy._graph.axis import SEQUENCE_AXIS, rows_of
from cntkpy._graph.function import Function
from cntkpy._graph.variables import Variable
from cntkpy._ir.sequences import DELAY

# The newest operator set in which ONNX Runtime has kernels for all that we write.
OPSET, IR_VERSION = 21, 10
# Each step of a delay in a loop is a state of the Scan.
MOST_DELAYED_STEPS = 1024
_RULES = samples.RULES | steps.RULES


class Exported(NamedTuple):
    model: onnx.ModelProto  # without the weights
    weights: dict[str, np.ndarray]
    frozen: set[str]  # those that are not parameters


def _emit(scope: Scope, node: ir.Node) -> None:
    rule = samples.elementwise if node.op.kind is ir.Kind.ELEMENTWISE else _RULES.get(node.op.name)
    try:
        if node.op.name == "callback":
            raise UnsupportedError("it runs Python code")
        if rule is None or (isinstance(scope, Body) and node.op.name in steps.RULES):
            raise UnsupportedError(f"there is no rule for its primitive {node.op.name}")
        scope.names[node] = rule(scope, scope.operators(node.dtype), node, *node.inputs)
    except UnsupportedError as error:
        raise scope.program.refusal(node, error) from None


def _axis_label(rows: ir.Rows | None) -> str:
    return "sequence" if rows is None or rows.key == SEQUENCE_AXIS.name else f"sequence_{rows.key}"


def _declared(scope: Scope, name: str, type: ir.Type) -> onnx.ValueInfoProto:
    leading = ["batch", _axis_label(type.rows)][: scope.leading(type.rows)]
    sizes = [None if size < 0 or scope.program.is_open(size) else size for size in type.shape]
    return helper.make_tensor_value_info(name, code_of(type.dtype), leading + sizes)


def _initial_states(scope: Scope, delay: ir.Node) -> list[str]:
    """[batch, ...] for each step outside the sequence, the nearest first."""
    f, offset = scope.operators(delay.dtype), delay.options["offset"]
    if len(delay.inputs) == 2:
        return [f.Expand(0.0, scope.sizes(delay.shape, ir.BATCH))] * abs(offset)
    if (start := delay.inputs[2]).shape == delay.shape:
        return [f.Expand(scope[start], scope.sizes([1] * len(delay.shape), ir.BATCH))] * abs(offset)
    return [f.Gather(scope[start], entry, axis=1) for entry in range(abs(offset))[:: -1 if offset > 0 else 1]]


def _emit_loop(scope: Scope, loop: Loop, members: Sequence[ir.Node], wanted: Sequence[ir.Node]) -> None:
    body, states = Body(scope), []
    starts: dict[ir.Node, list[str]] = {}
    chains: dict[ir.Node, list[str]] = {}
    for delay in (node for node in members if node.op is DELAY):
        if (count := abs(delay.options["offset"])) > MOST_DELAYED_STEPS:
            raise scope.program.refusal(delay, f"a recurrence can reach over at most {MOST_DELAYED_STEPS} steps")
        chains[delay] = [body.graph.new_name("state") for _ in range(count)]
        body.names[delay] = chains[delay][-1]
        states += [_declared(body, name, delay.type) for name in chains[delay]]
        starts[delay] = _initial_states(scope, delay)
    for node in members:
        if node.op is not DELAY:
            _emit(body, node)
    results = []
    for delay, chain in chains.items():
        for value, start in zip((body[delay.inputs[0]], *chain), starts[delay], strict=False):
            # Going backwards, a sequence keeps its initial state through its padding.
            results.append((body.masked(delay, start, value) if loop.backwards else value, delay))
    results += [(body[node], node) for node in wanted]
    if not body.scanned:
        body.mask(loop.rows)
    outputs = [_declared(body, body.graph.rename(x, body.graph.new_name("next")), node.type) for x, node in results]
    inputs = states + [_declared(body, name, type) for name, type in body.scanned.values()]
    names = scope.graph.add_several(
        "Scan",
        len(outputs),
        *(start for listed in starts.values() for start in listed),
        *body.scanned,
        body=body.graph.finish("step", inputs, outputs),
        num_scan_inputs=len(body.scanned),
        scan_input_axes=[1] * len(body.scanned),
        scan_input_directions=[int(loop.backwards)] * len(body.scanned),
        scan_output_axes=[1] * len(wanted),
        scan_output_directions=[int(loop.backwards)] * len(wanted),
    )
    scope.names.update(zip(wanted, names[len(states) :], strict=True))


def _emit_all(scope: Scope, results: Sequence[ir.Node], derived: Sequence[ir.Node]) -> None:
    nodes = ir.ordered([*results, *derived])
    scope.find_constants(nodes)
    scope.under_logarithms = set(ir.ordered(node for node in nodes if node.op.name == "log"))
    loops = find_loops(nodes)
    members: dict[Loop, list[ir.Node]] = {}
    used_outside = set(results)
    makers = steps.makers_of_axes(derived, nodes)
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for node in nodes:
        unit = loops.get(node, node)
        sources = [x for x in node.inputs if loops.get(x) is not unit]
        used_outside.update(sources)
        unpacked = [axis for axis, prime in scope.program.open_sizes.items() if node.size % prime == 0]
        sources += [x for axis in (*steps.axes_read(node), *unpacked) for x in makers.get(axis, ()) if x is not node]
        sorter.add(unit, *(loops.get(x, x) for x in sources))
        if node in loops:
            members.setdefault(loops[node], []).append(node)
    try:
        order = list(sorter.static_order())
    except CycleError:
        raise ValueError("a recurrence cannot run through an operation that needs the whole sequence") from None
    for unit in order:
        if isinstance(unit, Loop):
            _emit_loop(scope, unit, members[unit], [node for node in members[unit] if node in used_outside])
        elif unit not in scope.constants:
            _emit(scope, unit)


def _declare_inputs(scope: Scope, variables: Sequence[Variable]) -> list[onnx.ValueInfoProto]:
    f, inputs, optional = scope.operators(), [], []
    scope.inputs = {x: scope.graph.new_name(x.name or "input") for x in variables}
    for variable, name in scope.inputs.items():
        rows = rows_of(variable.dynamic_axes)
        inputs.append(_declared(scope, name, ir.Type(np.dtype(variable.dtype), variable.shape, rows)))
        write_note(inputs[-1], axes=[axis.name for axis in variable.dynamic_axes], sparse=variable.is_sparse)
        if rows and not scope.batch:
            scope.batch = f.Shape(name, end=1)
        if ir.is_sequence(rows) and rows not in scope.axes:
            # An input with an initializer is optional. This one says that each sequence fills the array.
            given, count = scope.graph.weight(np.array([2**62]), f"{name}_lengths"), f.Shape(name, start=1, end=2)
            scope.axes[rows] = Steps(f.Expand(f.Min(given, count), scope.batch), count, name)
            optional.append(helper.make_tensor_value_info(given, code_of(ir.INDEX), [None]))
            write_note(optional[-1], lengths_of=name)
    return inputs + optional


def _declare_outputs(scope: Scope, names: Sequence[str], results: Sequence[ir.Node]) -> list[onnx.ValueInfoProto]:
    outputs, further = [], []
    for name, node in zip(names, results, strict=True):
        outputs.append(_declared(scope, scope.graph.rename(scope.masked(node, 0.0), name), node.type))
        if ir.is_sequence(node.rows) and node.rows in scope.program.derived:
            lengths = scope.graph.rename(scope.axes[node.rows].lengths, scope.graph.new_name(f"{name}_lengths"))
            further.append(helper.make_tensor_value_info(lengths, code_of(ir.INDEX), ["batch"]))
            write_note(further[-1], lengths_of=name)
    return outputs + further


def _version() -> str:
    try:
        return version("cntkpy")
    except PackageNotFoundError:
        return ""


def export(function: Function) -> Exported:
    program = Program(function.outputs)
    scope = Scope(program)
    inputs = _declare_inputs(scope, [x for x in function.arguments if x in program.inputs])
    names = [scope.graph.new_name(x.name or "output") for x in function.outputs]
    roots = rewritten([*program.results, *program.derived.values()])
    _emit_all(scope, roots[: len(names)], roots[len(names) :])
    graph = scope.graph.finish(function.name or "model", inputs, _declare_outputs(scope, names, roots[: len(names)]))
    # Lengths that nothing reads still need their default, to stay optional.
    defaults = {value.name: np.array([2**62]) for value in inputs[len(scope.inputs) :]}
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="cntkpy",
        producer_version=_version(),
    )
    return Exported(model, scope.graph.weights | defaults, scope.graph.frozen)
