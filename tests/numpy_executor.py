"""What an IR program means, in slow float64 NumPy. It knows nothing of loops, views, fusion or memory.

Every value is an array with the rows in front; a value without rows has one. Sparse values are dense.
"""

from math import prod

import numpy as np
import scipy.sparse as sp
from scalar_reference import FOLD_REFERENCE, SCALAR_REFERENCE
from scipy.special import log_softmax, logsumexp, softmax

from cntkpy import _ir as ir


def _gather(node, source, index, *fallback):
    size = prod(node.options["item"])
    missing = fallback[0].reshape(-1, size) if fallback else np.zeros((max(1, -index.min(initial=0)), size))
    # With the fallback reversed at the end, NumPy's negative indices find it.
    return np.concatenate([source.reshape(-1, size), missing[::-1]])[index]


def _scatter(node, items, index, rows):
    index = (-1 - index if node.options["mode"] else index).ravel()
    items = items.reshape(len(index), -1)
    table = np.zeros((rows * node.size // items.shape[1], items.shape[1]))
    np.add.at(table, index[index >= 0], items[index >= 0])
    return table


def _lines(x):
    return x.reshape(-1, x.shape[-1])


def _sparse_gradient(node, x, dy, *listed):
    full = _lines(x).T @ _lines(dy)
    return np.where(listed[0][:, None] < 0, 0, full[listed[0]]) if listed else full


def _reduce(node, x):
    axes = [axis + 1 for axis in node.options["axes"]] + [0] * node.options["over_rows"]
    return FOLD_REFERENCE[node.options["fold"]](x, axis=tuple(axes), keepdims=True)


def _store_rows(node, target, items, index):
    table = target.reshape(-1, node.inputs[1].size).copy()
    table[index[index >= 0]] = items[index >= 0]
    return table


def _by_table(table, positions, axis):
    """The tables as (tables, entries, item), and the index into those of each position."""
    tables = table.reshape(-1, table.shape[axis + 1], np.prod(table.shape[axis + 2 :], dtype=int))
    return tables, (np.arange(len(tables))[:, None], positions.astype(int).reshape(len(tables), -1))


def _take(node, table, positions):
    tables, index = _by_table(table, positions, node.options["axis"])
    return tables[index]


def _put(node, items, positions, rows):
    tables, index = _by_table(np.zeros((rows, *node.shape)), positions, node.options["axis"])
    np.add.at(tables, index, items.reshape(*index[1].shape, -1))
    return tables


MEANINGS = {
    "state": lambda node: node.options["storage"].array.astype(float),
    "literal": lambda node: np.array(float(node.options["text"])),
    "reshape": lambda node, x: x,
    "detach": lambda node, x: x,
    "densify": lambda node, x: x,
    "cast": lambda node, x: x,
    "transpose": lambda node, x: x.transpose(0, *np.add(node.options["order"], 1)),
    "slice": lambda node, x: x.take(
        node.options["start"] + node.options["step"] * np.arange(node.options["count"]), node.options["axis"] + 1
    ),
    "concat": lambda node, *parts: np.concatenate(parts, node.options["axis"] + 1),
    "reduce": _reduce,
    "product": lambda node, a, b: (a @ b).sum(0) if node.options["summed"] else a @ b,
    "sparse_rows": lambda node, indptr, indices, data: sp.csr_array(
        (data, indices, indptr), (len(indptr) - 1, node.shape[-1])
    ).toarray(),
    "sparse_product": lambda node, x, table: x @ table[0],
    "sparse_gradient": _sparse_gradient,
    "gather": _gather,
    "delay": _gather,
    "softmax": lambda node, x: (log_softmax if node.options["log"] else softmax)(x, -1),
    "cross_entropy": lambda node, scores, labels: logsumexp(scores, -1) - (labels * scores).sum(-1),
    "cross_entropy_gradient": lambda node, scores, labels, dy: dy * (softmax(scores, -1) - labels),
    "argmax": lambda node, x: x.argmax(-1),
    "one_hot": lambda node, positions, columns, one: np.floor(positions)[..., None] == columns[0],
    "take": _take,
    "top_k": lambda node, scores: np.argsort(-scores, kind="stable")[..., : node.options["k"]],
    "store": lambda node, target, value: value,
    "store_rows": _store_rows,
    "add_sparse_gradient": lambda node, target, x, dy: target + _sparse_gradient(node, x, dy).reshape(target.shape),
}


def _value(node, inputs, bindings):
    name, rows = node.op.name, bindings.count(node.rows)
    if name == "feed":
        return bindings.array(node.options["key"])
    if name == "broadcast":
        return np.broadcast_to(inputs[0], (rows, *node.shape))
    if name == "scatter":
        return _scatter(node, *inputs, rows)
    if name == "put":
        return _put(node, *inputs, rows)
    if name == "count_up":
        return np.arange(rows * node.size)
    if name == "distinct":
        used = np.flatnonzero(sum(np.abs(_lines(x)).sum(0) for x in inputs))
        return np.pad(used, (0, rows - len(used)), constant_values=-1)
    return MEANINGS[name](node, *inputs) if name in MEANINGS else SCALAR_REFERENCE[name](*inputs)


def execute(roots, bindings):
    """The value of each root; for an effect, what its storage would hold.

    Recurrences are solved by evaluating everything again until nothing changes: each round gets one more step right.
    """
    nodes = ir.ordered(roots)
    values = {node: np.zeros((bindings.count(node.rows), *node.shape)) for node in nodes}
    for _ in range(1000):
        before = dict(values)
        for node in nodes:
            value = np.asarray(_value(node, [values[x] for x in node.inputs], bindings))
            values[node] = value.astype(float if node.dtype.kind == "f" else int).reshape(values[node].shape)
        if all(np.array_equal(before[node], values[node], equal_nan=True) for node in nodes):
            return [values[root][0] if root.rows is None else values[root] for root in roots]
    raise AssertionError("the recurrences do not settle")
