"""A compiled program, and what one run of it is bound to."""

from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntkpy import _ir as ir
from cntkpy._compiler import compile_program
from cntkpy._compiler.pipeline import Compiled
from cntkpy._core.devices import CHOSEN, CPU, DEFAULT, DeviceDescriptor
from cntkpy._core.executor import Plan
from cntkpy._core.packing import Packing
from cntkpy._core.tensor_view import TensorView, empty_view
from cntkpy._runtime.resident import Resident
from cntkpy._runtime.samples import Samples, SparseRows


class SparsePart(NamedTuple):
    """The key of one CSR array of a sparse input, and of its length."""

    key: Hashable
    part: str


def input_node(key: Any, type: ir.Type) -> ir.Node:
    """The node for the samples that `Bindings.add` is given under `key`, packed if they are sequences."""
    if type.sparse:
        parts = [
            ir.feed(SparsePart(key, part), ir.Type(np.dtype(dtype), (), ir.Rows(part, key)))
            for part, dtype in (("indptr", np.int64), ("indices", np.int32), ("data", type.dtype))
        ]
        complaint = f"data for {key!r}: sparse index or offset {{}} is out of range for shape {type.shape}"
        node = ir.sparse_rows(parts[0], parts[1], parts[2], type, complaint)
    else:
        node = ir.feed(key, type)
    return ir.gather(node, ir.sequence_index(type.rows, "pack")) if ir.is_sequence(type.rows) else node


def output_node(node: ir.Node) -> ir.Node:
    """The node as a caller receives it: dense, and sequence after sequence."""
    return ir.dense(ir.gather(node, ir.sequence_index(node.rows, "unpack")) if ir.is_sequence(node.rows) else node)


class Bindings:
    """The arrays, row counts and packings of one run."""

    __slots__ = ("arrays", "continues", "counts", "entries", "notes", "packings")

    def __init__(self) -> None:
        self.arrays: dict[Hashable, Any] = {}  # and TensorViews on the GPU
        self.counts: dict[Hashable, int] = {None: 1}
        self.packings: dict[ir.Rows, Packing] = {}
        self.continues: dict[ir.Rows | None, np.ndarray] = {}
        self.entries = 0
        self.notes: dict[Hashable, Any] = {}  # what callbacks leave for one another

    def add(self, key: Any, rows: ir.Rows | None, samples: Samples) -> None:
        """Bind samples that `to_samples` has fitted to the variable `key`."""
        data = samples.fed() if type(samples) is Resident else samples.rows
        if isinstance(data, SparseRows):
            # Plain tuples equal the named ones, and are quicker to make.
            for part, array in (("indptr", data.indptr), ("indices", data.indices), ("data", data.data)):
                self.arrays[key, part], self.counts[part, key] = array, len(array)
            self.entries += len(data.indices)
        else:
            self.arrays[key] = data[0, ...] if rows is None else data
        if rows is None:
            return
        batch_size = samples.batch_size
        if self.counts.setdefault(ir.BATCH, batch_size) != batch_size:
            raise ValueError(f"data for {key!r} has a batch of {batch_size}, other inputs {self.counts[ir.BATCH]}")
        if samples.lengths is not None:
            self.add_sequences(key, rows, samples.lengths)
            if samples.continues is not None and samples.continues.max() >= 0:
                self.continues[rows] = samples.continues

    def add_sequences(self, key: Any, rows: ir.Rows, lengths: np.ndarray) -> None:
        packing = self.packings.get(rows)
        if packing is None:
            packing = self.packings[rows] = Packing(lengths)
            self.counts[rows], self.counts["steps", rows] = packing.count, packing.longest + 1
        elif packing.lengths.tobytes() != lengths.tobytes():
            raise ValueError(
                f"data for {key!r} has sequences of lengths {lengths}, but another input on the same axis has "
                f"{packing.lengths}; inputs whose lengths differ need sequence axes of their own"
            )

    def derive(self, rows: ir.Rows, lengths: np.ndarray) -> None:
        """Bind an axis whose lengths were computed. Those of a batch axis must all be 1."""
        if not ir.is_sequence(rows):
            self.counts[rows] = len(lengths)
        elif rows not in self.packings:
            self.add_sequences(None, rows, lengths)
        elif not np.array_equal(self.packings[rows].lengths, lengths):
            raise ValueError(
                f"the sequences have lengths {lengths}, but those on axis {rows.key} have {self.packings[rows].lengths}"
            )

    def packing(self, rows: ir.Rows) -> Packing:
        """The samples of a batch count as sequences of one step."""
        return self.packings[rows] if ir.is_sequence(rows) else Packing(np.ones(self.counts.get(rows, 0), np.int64))

    def count(self, rows: ir.Rows | None) -> int:
        if rows is not None and rows.kind == "distinct":
            assert isinstance(rows.key, tuple)
            width, *made = rows.key
            return min(width, self.entries + sum(self.count(source) * entries for source, entries in made))
        return self.counts[rows]

    def array(self, key: Hashable) -> np.ndarray:
        array = self.arrays.get(key)
        if array is None:
            assert isinstance(key, ir.Index)
            sequences, method, arguments = key
            array = self.arrays[key] = getattr(self.packings[sequences], method)(*arguments)
        return array

    def samples(self, type: ir.Type, array: np.ndarray | TensorView) -> Samples:
        """A result of the run, of a node of the given type."""
        lengths = self.packings[type.rows].lengths if type.rows in self.packings else None
        if isinstance(array, TensorView):
            return Resident(array, type.shape, lengths, self.continues.get(type.rows))
        return Samples(
            array[np.newaxis] if type.rows is None else array, type.shape, lengths, self.continues.get(type.rows)
        )


class Executable:
    """Runs a program's effects and returns its other roots, on the device that is in use at the time."""

    def __init__(self, roots: Sequence[ir.Node]) -> None:
        self._roots = roots
        self._compiled: dict[DeviceDescriptor, Compiled] = {}
        self._compile()

    def _compile(self) -> Compiled:
        device = CHOSEN.get(DEFAULT[0])
        return self._compiled.get(device) or self._compiled.setdefault(device, compile_program(self._roots, device))

    @property
    def plan(self) -> Plan:
        return self._compile().plan

    @property
    def feeds(self) -> list[Hashable]:
        return self._compile().feeds

    @property
    def rows(self) -> list[ir.Rows | None]:
        return self._compile().rows

    def room(self, bindings: Bindings, resident: Container[int]) -> list[Any] | None:
        """Arrays for `run` to fill. On a GPU, the results at the `resident` positions stay there."""
        plan, _, listed = self._compile()
        if plan.device is CPU or not resident:
            return None
        arrays = []
        for position, port in enumerate(plan.source.results):
            shape = (bindings.count(listed[port.rows]), *port.shape) if port.rows else port.shape
            is_resident = position in resident and port.dtype.kind == "f"
            arrays.append(empty_view(plan.device, shape, port.dtype) if is_resident else np.empty(shape, port.dtype))
        return arrays

    def run(self, bindings: Bindings, results: list[np.ndarray] | None = None) -> list[np.ndarray]:
        plan, feeds, listed = self._compiled.get(CHOSEN.get(DEFAULT[0])) or self._compile()
        counts = bindings.counts
        found = plan.run(
            list(map(bindings.array, feeds)),
            [counts.get(rows) or bindings.count(rows) for rows in listed],
            results,
            bindings,
        )
        if found is None:
            raise ValueError("the arrays of a minibatch do not agree with its shapes and sequence lengths")
        return found
