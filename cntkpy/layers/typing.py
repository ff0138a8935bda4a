"""Types for the parameters of a `Function`, for `update_signature`, and for ``input_variable(**type)``.

``Tensor[3, 4]`` has a batch axis, as has ``SparseTensor[900]``; ``ParameterTensor[3, 4]`` has none. An element type
may come first: ``Tensor[np.float64, 3]``. ``Sequence[type]`` adds the default sequence axis, and
``SequenceOver[axis][type]`` another. `tensor` leaves the shape open, and `float` is a scalar.

>>> from cntkpy.layers.typing import Sequence, Tensor
>>> @C.Function
... def total(x: Sequence[Tensor[2]]):
...     return C.sequence.last(x)
>>> total([[[1, 2], [3, 4]]]).tolist()
[[3.0, 4.0]]
>>> print(Sequence[Tensor[np.float64, 2]])
Sequence[Tensor[np.float64,2]]
"""

from collections.abc import Callable
from typing import Any

from cntkpy._graph.axis import BATCH_AXIS, SEQUENCE_AXIS, Axis, checked_dynamic_axes
from cntkpy._graph.signatures import DeclaredType, Signature, declared_type
from cntkpy._graph.variables import UNKNOWN_SHAPE, as_dtype, as_shape

__all__ = ["Axis", "ParameterTensor", "Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]


class _Subscriptable:
    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __getitem__(self, key: Any) -> Any:
        return self._make(key)


def _tensors(is_sparse: bool, *axes: Axis) -> _Subscriptable:
    def make(key: Any) -> DeclaredType:
        sizes = key if isinstance(key, tuple) else (key,)
        precision = {"dtype": as_dtype(sizes[0])} if sizes and isinstance(sizes[0], type) else {}
        shape = as_shape(sizes[len(precision) :])
        return DeclaredType(shape=shape, **precision, is_sparse=is_sparse, dynamic_axes=list(axes))

    return _Subscriptable(make)


def _sequences(axis: Axis) -> _Subscriptable:
    axes = checked_dynamic_axes([BATCH_AXIS, axis])

    def make(item: Any) -> DeclaredType:
        declared = declared_type(item)
        if declared is None or declared.dynamic_axes[1:]:
            raise TypeError(f"the items of a sequence must be tensors or scalars, not {item}")
        return DeclaredType(declared, dynamic_axes=list(axes))

    return _Subscriptable(make)


Tensor = _tensors(False, BATCH_AXIS)
SparseTensor = _tensors(True, BATCH_AXIS)
ParameterTensor = _tensors(False)
tensor = Tensor[UNKNOWN_SHAPE]
Sequence = _sequences(SEQUENCE_AXIS)
SequenceOver = _Subscriptable(_sequences)
