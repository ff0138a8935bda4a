"""Runs a function and its gradients on the CPU and on the GPU, and compares."""

import contextlib

import numpy as np
import scipy.sparse as sp
import stand_in

import cntkpy as C
from cntkpy._core.devices import on_device


def noise(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def weights(*shape, dtype=np.float32, seed=1):
    return C.parameter(init=noise(shape, dtype, seed), dtype=dtype, name=f"{shape} {seed}")


def _flat(value):
    parts = value if isinstance(value, list) else [value]
    return np.concatenate([np.ravel(part.toarray() if sp.issparse(part) else part) for part in parts])


def _variable(data, needs_gradient, number):
    """Sequences are a list. Those with equal lengths share an axis."""
    is_sequence = isinstance(data, list)
    sample = data[0] if is_sequence else data
    settings = {"dtype": sample.dtype, "is_sparse": sp.issparse(sample), "name": str(number)}
    settings["needs_gradient"] = needs_gradient and not settings["is_sparse"]
    if not is_sequence:
        return C.input_variable(sample.shape[1:], **settings)
    axis = C.Axis(str([steps.shape[0] for steps in data]))
    return C.sequence.input_variable(sample.shape[1:], sequence_axis=axis, **settings)


def outcomes(build, arrays, differentiated, runs):
    """Flat arrays: the outputs, then the gradients of the first few inputs and of the parameters; for each run."""
    variables = [_variable(data, i < differentiated, i) for i, data in enumerate(arrays)]
    function, data, found = build(*variables), dict(zip(variables, arrays, strict=True)), []
    wanted = [x for x in variables if x.needs_gradient] + sorted(function.parameters, key=lambda x: x.name)
    output = function.outputs[0]
    for _ in range(runs):
        state, values = function.forward(data, function.outputs, {output} if wanted else None)
        found += [_flat(values[x]) for x in function.outputs]
        if wanted:
            value = values[output]
            like = [noise(np.shape(x), output.dtype, 5) for x in (value if isinstance(value, list) else [value])]
            gradients = function.backward(state, {output: like if isinstance(value, list) else like[0]}, wanted)
            found += [_flat(gradients[x]) for x in wanted]
    return found


def assert_agrees(gpu, build, *arrays, differentiated=1, runs=1, exact=False):
    """Errors are measured against each array's largest element. With fewer blocks, the GPU must give the same bits."""
    expected, found = (on_device(x, outcomes, build, arrays, differentiated, runs) for x in (C.cpu(), gpu))
    with stand_in.most_blocks(2) if gpu.name.startswith("Stand-in") else contextlib.nullcontext():
        again = on_device(gpu, outcomes, build, arrays, differentiated, runs)
    for ours, repeated, theirs in zip(found, again, expected, strict=True):
        np.testing.assert_array_equal(ours, repeated)
        tolerance = 0 if exact else 1e-5 if ours.dtype == np.float32 else 1e-12
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)
