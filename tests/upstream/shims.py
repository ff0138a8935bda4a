"""What the original's tests import beyond its public API, and what NumPy has dropped since.

A shim renames something or passes its arguments on to cntkpy. None computes a result.
"""

import os
import sys
from functools import wraps
from types import ModuleType

import numpy as np
import scipy.sparse

import cntkpy as C
from cntkpy._graph.function import as_variable
from cntkpy._graph.initial_values import seeds
from cntkpy._graph.variables import as_dtype

reset_random_seed = seeds.reset


def _nothing(*args):
    pass


def _private(*args, **kwargs):
    raise NotImplementedError("this is private to the original, and has no counterpart in cntkpy")


def _ones_like(batch, precision):
    return [np.ones_like(sample, as_dtype(precision)) for sample in batch]


def _forward_and_backward(op, arguments=None, precision=None, device=None, backward_pass=False, expected_backward=None):
    state, values = op.forward(arguments, op.outputs, op.outputs if backward_pass else None, device)
    if not backward_pass:
        return values, None
    ones = {output: _ones_like(value, precision) for output, value in values.items()}
    return values, op.backward(state, ones, list(arguments if expected_backward is None else expected_backward))


def _universal_learner(parameters, gradients, update):
    return C.universal(lambda _, given: update.clone("share", dict(zip(gradients, given, strict=True))), parameters)


def _module(name, **members):
    """Add members to the module of that name, making it if there is none."""
    module = sys.modules.setdefault(name, ModuleType(name))
    for key, value in members.items():
        vars(module).setdefault(key, value)
    return module


def _private_modules():
    _module(
        "cntk.cntk_py",
        DataType_Float=np.float32,
        DataType_Double=np.float64,
        DeviceKind_GPU=C.DeviceKind.GPU,
        MinibatchSourceConfig=_private,
        ProgressWriter=C.logging.ProgressWriter,
        Value=C.Value,
        allow_renaming_functions=_nothing,
        always_allow_setting_default_device=_nothing,
        reset_random_seed=reset_random_seed,
        should_force_deterministic_algorithms=lambda: False,
        to_dictionary=_private,
        universal_learner=_universal_learner,
    )
    _module(
        "cntk.internal",
        _value_as_sequence_or_array=lambda v, x: v.as_sequences(x) if len(x.dynamic_axes) > 1 else v.asarray(),
        sanitize_batch=C.Value.create,
        sanitize_dtype_cntk=as_dtype,
        sanitize_dtype_numpy=as_dtype,
        sanitize_dynamic_axes=_private,
        sanitize_input=as_variable,
        sanitize_value=lambda shape, value, dtype, device: C.NDArrayView.from_dense(np.full(shape, value, dtype)),
        utils=_module("cntk.internal.utils", _ones_like=_ones_like, eval=_forward_and_backward, get_data_type=_private),
    )
    _module("cntk.internal.sanitize", sanitize_permutation=_private)
    _module("cntk.internal.swig_helper", typemap=lambda function: function)
    _module("cntk.io", _is_tensor=_private)


def _caller():
    frame = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    return frame


def _allowing_ragged_lists(function):
    """Before 1.24, NumPy made an array of objects from sequences of different lengths. Only the tests get that."""

    @wraps(function)
    def convert(data, *args, **kwargs):
        try:
            return function(data, *args, **kwargs)
        except ValueError:
            if args or kwargs or not _caller().f_globals["__name__"].startswith("cntk."):
                raise
            return np.fromiter(data, object)

    return convert


class _IndexedByLists(np.ndarray):
    """Before 1.23, NumPy took a list of slices for a tuple of them."""

    def __getitem__(self, key):
        return np.asarray(self)[tuple(key) if isinstance(key, list) else key]

    def __setitem__(self, key, value):
        np.asarray(self)[tuple(key) if isinstance(key, list) else key] = value


def _allowing_lists_of_slices(function):
    @wraps(function)
    def convert(*args, **kwargs):
        array = function(*args, **kwargs)
        return array.view(_IndexedByLists) if _caller().f_code.co_name == "test_op_slice" else array

    return convert


def _old_numpy():
    vars(np).update(float=float, int=int, product=np.prod, alltrue=np.all)
    np.lib.pad = np.pad
    for name in ("array", "asarray", "atleast_1d"):
        setattr(np, name, _allowing_ragged_lists(getattr(np, name)))
    np.asarray = _allowing_lists_of_slices(np.asarray)
    np.set_printoptions(precision=6, suppress=True, legacy="1.13")
    scipy.sparse.spmatrix.A = property(lambda matrix: matrix.toarray())


def install(root):
    """Make the alias, and mount each folder of tests under `root` as a package inside it."""
    os.environ["CNTKPY_VERIFY"] = "1"
    C.alias_cntk()
    _private_modules()
    _old_numpy()
    for folder in root.glob("**/tests"):
        _module(".".join(folder.relative_to(root.parent).parts), __path__=[str(folder)])
