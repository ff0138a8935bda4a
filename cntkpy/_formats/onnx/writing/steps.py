"""The primitives that move data between steps.

The IR does that by gathering and scattering rows at indices that a packing supplies. Here sequences are padded, so
there is a rule for each source of indices, under the name of the method or function that computes them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._formats.onnx.writing.graphs import Operators, code_of
from cntkpy._formats.onnx.writing.program import PREPARED, UnsupportedError
from cntkpy._formats.onnx.writing.samples import FOLDS, Rule
from cntkpy._formats.onnx.writing.scopes import Scope, Steps
from cntkpy._ir.leaves import FEED


def _source_of(index: ir.Node) -> tuple[str, tuple[Any, ...]]:
    if index.op is PREPARED:
        return index.options["function"], index.options["arguments"]
    if index.op is FEED and isinstance(key := index.options["key"], ir.Index):
        return key.method, key.arguments
    return index.op.name, ()


def _by_source(rules: dict[str, Rule]) -> Rule:
    def rule(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, index: ir.Node, *fallback: ir.Node) -> str:
        source, arguments = _source_of(index)
        if source not in rules:
            raise UnsupportedError(f"there is no rule for its primitive {node.op.name} by {source}")
        return rules[source](scope, f, node, x, *index.inputs, *fallback, *arguments)

    return rule


def _lengths(scope: Scope, rows: ir.Rows | None) -> str:
    """[batch, 1]"""
    return scope.operators().Unsqueeze(scope.axes[rows].lengths, [1])


def _at_times(scope: Scope, f: Operators, x: ir.Node, times: str, fallback: float | str = 0.0) -> str:
    """For times [batch, n], the samples [batch, n, ...]; the fallback for a time outside its sequence."""
    is_within = f.And(f.GreaterOrEqual(times, 0), f.Less(times, _lengths(scope, x.rows)))
    found = f.GatherND(scope[x], f.Unsqueeze(f.Where(is_within, times, 0), [2]), batch_dims=1)
    return f.Where(f.widened(is_within, 2, len(x.shape)), found, fallback)


def _position(scope: Scope, rows: ir.Rows | None, position: int) -> str:
    """[batch, 1]: a step counted from the start or, if negative, from the end."""
    f = scope.operators()
    return f.Add(_lengths(scope, rows), position) if position < 0 else f.Expand(position, scope.sizes([1], ir.BATCH))


def _repeated(scope: Scope, f: Operators, node: ir.Node, x: ir.Node) -> str:
    result = f.Expand(f.Unsqueeze(scope[x], [1]), scope.sizes([1] * len(x.shape), node.rows))
    return scope.graph.noted(result, "reconcile", scope[x], scope.axes[node.rows].anchor)


def _at(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, position: int) -> str:
    result = f.Squeeze(_at_times(scope, f, x, _position(scope, x.rows, position)), [1])
    return scope.graph.noted(result, "slice", scope[x], begin=position, end=position + 1)


def _ends(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, count: int, is_start: bool) -> str:
    lengths = _lengths(scope, x.rows)
    times = (
        f.Min(list(range(count)), f.Sub(lengths, 1)) if is_start else f.Max(f.Add(lengths, list(range(-count, 0))), 0)
    )
    return scope.graph.noted(_at_times(scope, f, x, times), "ends", scope[x], count=count, is_start=bool(is_start))


def _windows(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, own: ir.Rows, new: ir.Rows, *window: Any) -> str:
    taps, reach, stride, is_padded = window
    starts = f.Expand(f.Mul(scope.times(new), stride), scope.sizes((), new))
    if is_padded:
        slack = f.Mod(f.Sub(_lengths(scope, own), 1), stride)
        starts = f.Add(starts, f.Sub(f.Div(slack, 2), (reach - 1) // 2))
    times = f.Reshape(f.Add(f.Unsqueeze(starts, [2]), list(taps)), [0, -1])
    result = f.Reshape(_at_times(scope, f, x, times), scope.sizes(node.shape, new))
    placing = {"taps": list(taps), "reach": reach, "stride": stride, "is_padded": bool(is_padded)}
    return scope.graph.noted(result, "windows", scope[x], axis=None if new == own else new.key, **placing)


def _unpacked(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, *fallback_and_width: Any) -> str:
    fallback = [ir.ordered([node])[0] for node in fallback_and_width[:-1]]
    value = float(fallback[0].options["text"]) if fallback else 0.0
    return scope.graph.noted(scope.masked(x, value), "unpack", scope[x], padding=value)


def _reconciled(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, own: ir.Rows, other: ir.Rows) -> str:
    if not ir.is_sequence(other):
        return _at(scope, f, node, x, 0) if ir.is_sequence(own) else scope[x]
    # Sequences of one step are repeated.
    times = f.Min(scope.times(other), f.Sub(_lengths(scope, own), 1))
    return scope.graph.noted(_at_times(scope, f, x, times), "reconcile", scope[x], scope.axes[other].anchor)


def _as_steps(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, rows: ir.Rows, width: int) -> str:
    axis = scope.axes[rows]
    # Another axis may be padded further than x.
    result = f.Gather(scope[x], f.Min(scope.times(rows), f.Sub(scope.sizes([width]), 1)), axis=1)
    if axis.anchor:
        return scope.graph.noted(result, "to_sequence_like", scope[x], axis.anchor)
    return scope.anchor(rows, scope.graph.noted(result, "to_sequence", scope[x], *axis.making))


def _batch_moved(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, count: int) -> str:
    return scope.graph.noted(scope[x], "unpack_batch" if x.rows else "to_batch", scope[x])


def _chosen(scope: Scope, f: Operators, times: ir.Node) -> str:
    """[batch, n], with -1 past the ends of sequences."""
    return f.index(f.Reshape(scope.masked(times, -1.0), [0, -1]))


def _gathered(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, times: ir.Node, *axes: ir.Rows) -> str:
    if not ir.is_sequence(x.rows):
        return _repeated(scope, f, node, x) if ir.is_sequence(node.rows) else scope[x]
    result = _at_times(scope, f, x, _chosen(scope, f, times))
    result = result if ir.is_sequence(node.rows) else f.Squeeze(result, [1])
    return scope.graph.noted(result, "gather_steps", scope[x], scope[times])


def _sliced(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, own: ir.Rows, begin: int, new: ir.Rows) -> str:
    result = _at_times(scope, f, x, f.Add(scope.times(new), f.Max(_position(scope, own, begin), 0)))
    return scope.graph.noted(result, "slice", scope[x], begin=begin, end=begin + scope.axes[new].making)


def _put_at(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, position: int) -> str:
    is_there = f.widened(f.Equal(scope.times(node.rows), _position(scope, node.rows, position)), 2, len(x.shape))
    result = f.Where(is_there, f.Unsqueeze(scope[x], [1]), 0.0)
    return scope.graph.noted(result, "put_at", scope[x], scope.axes[node.rows].anchor, position=position)


def _scattered(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, times: ir.Node, *axes: ir.Rows) -> str:
    chosen = _chosen(scope, f, times)
    items = scope[x] if ir.is_sequence(x.rows) else f.Unsqueeze(scope[x], [1])
    items = f.Where(f.widened(f.Less(chosen, 0), 2, len(x.shape)), 0.0, items)
    places = f.Expand(f.widened(f.Max(chosen, 0), 2, len(x.shape)), f.Shape(items))
    result = f.ScatterElements(
        f.Expand(0.0, scope.sizes(node.shape, node.rows)), places, items, axis=1, reduction="add"
    )
    return scope.graph.noted(result, "scatter_steps", scope[x], scope[times], scope.axes[node.rows].anchor)


def _folded(scope: Scope, f: Operators, x: ir.Node, fold: str) -> str:
    operator, neutral = FOLDS[fold]
    return getattr(f, operator)(scope.masked(x, neutral), [1], keepdims=0)


def _delay(scope: Scope, f: Operators, node: ir.Node, x: ir.Node, index: ir.Node, *starts: ir.Node) -> str:
    offset = node.options["offset"]
    times = f.Expand(f.Sub(scope.times(x.rows), offset), scope.sizes((), x.rows))
    if not starts:
        return scope.graph.noted(_at_times(scope, f, x, times), "delay", scope[x], f.named(0.0), offset=offset)
    if (start := starts[0]).shape == x.shape:
        fallback = f.Unsqueeze(scope[start], [1]) if start.rows else scope[start]
    else:
        entries = f.Add(times, offset) if offset > 0 else f.Sub(times, _lengths(scope, x.rows))
        fallback = f.GatherND(scope[start], f.Unsqueeze(f.Clip(entries, 0, abs(offset) - 1), [2]), batch_dims=1)
        start = start.inputs[0]
    result = _at_times(scope, f, x, times, fallback)
    return scope.graph.noted(result, "delay", scope[x], scope[start], offset=offset)


def _derive(scope: Scope, rows: ir.Rows | None, lengths: str, making: Any, *note: str, **options: Any) -> str:
    """The note is of an operation that makes the axis."""
    f = scope.operators()
    scope.axes[rows] = Steps(lengths, f.Max(f.ReduceMax(lengths), 1), making=making)
    if note:
        scope.anchor(rows, scope.graph.noted(scope.mask(rows), *note, **options))
    return lengths


def _totals(scope: Scope, f: Operators, node: ir.Node, condition: ir.Node, rows: ir.Rows) -> str:
    """[batch, steps]: how many steps the condition has asked for so far. As `Packing.repeats`, summed."""
    f = scope.operators(np.dtype(np.float64))
    sums = f.CumSum(f.real(f.Reshape(scope.masked(condition, 0.0), [0, -1])), 1)
    asked = f.Ceil(f.Mul(sums, 1 - float(np.finfo(condition.dtype).eps)))
    return f.index(f.Max(asked, 0.0))


def _new_lengths(scope: Scope, f: Operators, node: ir.Node, totals: ir.Node, rows: ir.Rows) -> str:
    assert node.rows is not None
    lengths = f.ReduceMax(scope[totals], [1], keepdims=0)
    return _derive(scope, node.rows, lengths, None, "where", scope[totals.inputs[0]], axis=node.rows.key)


def _first_above(scope: Scope, f: Operators, totals: ir.Node, counts: str | int) -> str:
    """[batch, n]: for each of n counts, the first step at which the totals exceed it."""
    is_above = f.Greater(f.Unsqueeze(scope[totals], [1]), f.Reshape(counts, [-1, 1]))
    return f.real(f.ArgMax(f.Cast(is_above, to=code_of(np.uint8)), axis=2, keepdims=0))


def _chosen_times(scope: Scope, f: Operators, node: ir.Node, totals: ir.Node, own: ir.Rows, new: ir.Rows) -> str:
    result = _first_above(scope, f, totals, scope.times(new))
    return scope.graph.noted(result, "where", scope[totals.inputs[0]], axis=new.key)


def _only_times(scope: Scope, f: Operators, node: ir.Node, totals: ir.Node, own: ir.Rows) -> str:
    result = f.Where(f.Greater(f.ReduceMax(scope[totals], [1]), 0), _first_above(scope, f, totals, 0), -1.0)
    return scope.graph.noted(f.Squeeze(result, [1]), "where_once", scope[totals.inputs[0]])


def _slice_lengths(scope: Scope, f: Operators, node: ir.Node, rows: ir.Rows, begin: int, end: int) -> str:
    lengths = scope.axes[rows].lengths

    def bound(position: int) -> str:
        return f.Max(f.Add(lengths, position), 0) if position < 0 else f.Min(lengths, position)

    counts = f.Max(f.Sub(bound(end) if end else lengths, bound(begin)), 0)
    return _derive(scope, node.rows, counts, end - begin, "slice", scope.axes[rows].anchor, begin=begin, end=end)


def _window_counts(scope: Scope, f: Operators, node: ir.Node, rows: ir.Rows, *window: Any) -> str:
    reach, stride, is_padded = window
    counts = f.Div(f.Max(f.Add(scope.axes[rows].lengths, stride - (1 if is_padded else reach)), 0), stride)
    if node.rows is None or not ir.is_sequence(node.rows):
        return f.real(counts)
    placing = {"axis": node.rows.key, "taps": [0], "reach": reach, "stride": stride, "is_padded": bool(is_padded)}
    return _derive(scope, node.rows, counts, None, "windows", scope.axes[rows].anchor, **placing)


def _given_lengths(scope: Scope, f: Operators, node: ir.Node, *arguments: Any) -> str:
    given, width = arguments[:-2], arguments[-1]
    lengths = f.index(f.Reshape(scope[given[0]], [-1])) if given else f.Expand(scope.sizes([width]), scope.batch)
    return _derive(scope, node.rows, lengths, [scope[x] for x in given])


def _made_batch(scope: Scope, f: Operators, node: ir.Node, count: int) -> str:
    scope.batch = scope.batch or scope.sizes([count])
    return scope.batch


def _mask(scope: Scope, f: Operators, node: ir.Node, rows: ir.Rows, width: int) -> str:
    return scope.graph.noted(f.real(scope.mask(rows)), "unpack_mask", scope.axes[rows].anchor)


_GATHERS: dict[str, Rule] = {
    "arange": _batch_moved,
    "at": _at,
    "ends": _ends,
    "matching_rows": _reconciled,
    "pack": lambda scope, f, node, x: scope[x],
    "padded": _unpacked,
    "rows_at": _gathered,
    "sequence": _repeated,
    "slice_rows": _sliced,
    "unpadded_items": _as_steps,
    "window_rows": _windows,
}
_SCATTERS: dict[str, Rule] = {
    "at": _put_at,
    "rows_at": _scattered,
    "sequence": lambda scope, f, node, x: _folded(scope, f, x, "sum"),
}
_PREPARED: dict[str, Callable[..., str]] = {
    "checked_lengths": _given_lengths,
    "chosen_times": _chosen_times,
    "lengths": _window_counts,
    "mask": _mask,
    "new_lengths": _new_lengths,
    "ones": _made_batch,
    "only_times": _only_times,
    "repeats": _totals,
    "slice_lengths": _slice_lengths,
}


def _prepared(scope: Scope, f: Operators, node: ir.Node, *inputs: ir.Node) -> str:
    source, arguments = _source_of(node)
    if source in _PREPARED:
        return _PREPARED[source](scope, f, node, *inputs, *arguments)
    if source in _GATHERS:
        return ""
    raise UnsupportedError(f"there is no rule for its preparation step {source}")


def makers_of_axes(derived: Sequence[ir.Node], nodes: Sequence[ir.Node]) -> dict[Any, list[ir.Node]]:
    """What must come before any other use of an axis: its lengths, then for `to_sequence` the call's own result."""
    makers = {node.rows: [node] for node in derived}
    for node in nodes:
        if node.op.name == "gather" and _source_of(node.inputs[1])[0] == "unpadded_items":
            made = makers.get(node.rows, [])
            if len(made) == 1 and _source_of(made[0])[0] == "checked_lengths":
                made.append(node)
    return makers


def axes_read(node: ir.Node) -> list[Any]:
    """The axes whose lengths a node's rule needs, among other things. An index is left to the node that uses it."""
    if node.op is PREPARED:
        source, arguments = _source_of(node)
        return [] if source in _GATHERS else list(arguments)
    return [] if node.op is FEED else [node.rows]


RULES: dict[str, Rule] = {
    "delay": _delay,
    "feed": lambda scope, f, node: scope.inputs.get(node.options["key"], ""),
    "fold_steps": lambda scope, f, node, x, _: _folded(scope, f, x, "product" if node.options["is_product"] else "max"),
    "gather": _by_source(_GATHERS),
    "prepared": _prepared,
    "scatter": _by_source(_SCATTERS),
}
