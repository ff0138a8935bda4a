"""Finite differences, for any test that wants them."""

import numpy as np
import scipy.sparse as sp


def _flat(value):
    parts = value if isinstance(value, list) else [value]
    return np.concatenate([np.ravel(part.toarray() if sp.issparse(part) else part) for part in parts])


def _shaped_like(flat, value):
    if not isinstance(value, list):
        return flat.reshape(np.shape(value))
    ends = np.cumsum([np.size(part) for part in value])[:-1]
    return [piece.reshape(np.shape(part)) for piece, part in zip(np.split(flat, ends), value, strict=True)]


def check_gradients(function, arguments, step=1e-6, tolerance=1e-6):
    """Compare `backward` with central differences along random directions.

    The function must be float64, with one output. Checked are all its parameters, and the inputs with
    needs_gradient=True, whose data must be an array or a list of arrays.
    """
    random = np.random.default_rng(0)
    output = function.output
    variables = [x for x in function.arguments if x.needs_gradient] + list(function.parameters)
    assert variables and output.dtype == np.float64

    def forward(data):
        state, values = function.forward(data, [output], keep_for_backward=[output])
        return state, values[output]

    state, value = forward(arguments)
    weights = random.normal(size=_flat(value).size)
    gradients = function.backward(state, {output: _shaped_like(weights, value)}, variables)
    for variable in variables:
        start = variable.value if variable.is_parameter else arguments[variable]
        for _ in range(2):
            direction, totals = random.normal(size=_flat(start).size), []
            for sign in (1, -1):
                moved = _shaped_like(_flat(start) + sign * step * direction, start)
                if variable.is_parameter:
                    variable.value = moved
                totals.append(weights @ _flat(forward({**arguments, variable: moved})[1]))
            expected = (totals[0] - totals[1]) / (2 * step)
            found = direction @ _flat(gradients[variable])
            assert abs(found - expected) <= tolerance * max(1, abs(expected)), (variable, found, expected)
        if variable.is_parameter:
            variable.value = start
