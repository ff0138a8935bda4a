"""Runs files in ONNX Runtime, and compares."""

import numpy as np
import onnx
import pytest

import cntkpy as C


def session(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def padded(sequences):
    """With NaN in the padding, which must reach no result."""
    array = np.full((len(sequences), max(map(len, sequences)), *sequences[0].shape[1:]), np.nan, sequences[0].dtype)
    for row, steps in zip(array, sequences, strict=True):
        row[: len(steps)] = steps
    return array


def run_exported(path, variables, data):
    """The outputs by name, for data as `eval` takes it."""
    runtime, feeds = session(path), {}
    optional = {value.name for value in runtime.get_overridable_initializers()}
    for variable, value in zip(variables, runtime.get_inputs(), strict=True):
        given = data[variable]
        feeds[value.name] = padded(given) if variable.has_sequence_axis() else given
        if f"{value.name}_lengths" in optional:
            feeds[f"{value.name}_lengths"] = np.array([len(steps) for steps in given])
    return dict(zip((value.name for value in runtime.get_outputs()), runtime.run(None, feeds), strict=True))


def evaluate(function, data):
    results = function.eval(data)
    return [results[output] for output in function.outputs] if isinstance(results, dict) else [results]


def dense(value):
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def assert_close(found, expected):
    found, expected = dense(found), dense(expected)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def check_export(function, data, path):
    function.save(path)
    onnx.checker.check_model(str(path), full_check=True)
    results = run_exported(path, function.arguments, data)
    for output, expected, name in zip(function.outputs, evaluate(function, data), results, strict=False):
        if not output.has_sequence_axis():
            assert_close(results[name], expected)
            continue
        for row, steps in zip(results[name], map(dense, expected), strict=True):
            assert_close(row[: len(steps)], steps)
            assert not row[len(steps) :].any()
        if f"{name}_lengths" in results:
            assert results[f"{name}_lengths"].tolist() == [len(steps) for steps in expected]


def check_return(function, data, path):
    loaded = C.load_model(path)
    assert [(x.shape, x.dtype, x.dynamic_axes, x.is_sparse) for x in loaded.arguments] == [
        (x.shape, x.dtype, x.dynamic_axes, x.is_sparse) for x in function.arguments
    ]
    given = {new: data[old] for new, old in zip(loaded.arguments, function.arguments, strict=True)}
    for output, found, expected in zip(
        function.outputs, evaluate(loaded, given), evaluate(function, data), strict=True
    ):
        for pair in zip(found, expected, strict=True) if output.has_sequence_axis() else [(found, expected)]:
            assert_close(*pair)
