"""What a `ModelEvaluator` takes and gives."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cntkpy._graph.variables import Variable


class SparseBuffer(NamedTuple):
    """Sparse samples, compressed by column with one column for each step.

    Step t has ``values[i]`` at position ``indices[i]``, for i from ``col_indices[t]`` up to ``col_indices[t + 1]``.

    >>> evaluator = C.eval.ModelEvaluator(C.input_variable(3, is_sparse=True) * 1)
    >>> evaluator.start()
    >>> evaluator.forward_pass([C.eval.SparseBuffer([7, 8], [2, 0], [0, 1, 2])])[0].tolist()
    [0.0, 0.0, 7.0, 8.0, 0.0, 0.0]
    """

    values: Any
    indices: Any
    col_indices: Any


class VariableLayout(NamedTuple):
    """One input or output. `num_elements` is the size of a sample, or None if its `shape` has a free size."""

    name: str
    dtype: np.dtype
    is_sparse: bool
    num_elements: int | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, variable: Variable) -> VariableLayout:
        """The layout of a variable; one without a name goes by its uid."""
        size = prod(variable.shape) if min(variable.shape, default=1) > 0 else None
        return cls(variable.name or variable.uid, np.dtype(variable.dtype), variable.is_sparse, size, variable.shape)


class VariableSchema(list[VariableLayout]):
    """The layouts of the inputs or of the outputs, in the order of their buffers."""

    def create_buffers(self, max_lengths: Sequence[int]) -> list[np.ndarray]:
        """For each layout, a flat array with room for the given number of samples.

        >>> C.eval.ModelEvaluator(C.input_variable(2) + 1).output_schema.create_buffers([3])[0].shape
        (6,)
        """
        if len(max_lengths) != len(self):
            raise ValueError(f"create_buffers needs a length for each of {self.names}; got {len(max_lengths)}")
        buffers = []
        for layout, length in zip(self, map(operator.index, max_lengths), strict=True):
            if layout.num_elements is None or length < 0:
                raise ValueError(f"cannot make room for {length} samples of {layout.name!r}, of shape {layout.shape}")
            buffers.append(np.zeros(length * layout.num_elements, layout.dtype))
        return buffers

    @property
    def names(self) -> list[str]:
        """The names of the entries, in order."""
        return [layout.name for layout in self]
