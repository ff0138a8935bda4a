"""Convolution and pooling in NumPy, a window at a time. Arrays are (batch, channels, *sizes)."""

import numpy as np


def placing(length, size, stride=1, dilation=1, is_padded=False):
    """The positions that each window reads; those outside 0 to length are padding."""
    reach = (size - 1) * dilation + 1
    count = -(-length // stride) if is_padded else (length - reach) // stride + 1
    first = (length - 1 - (count - 1) * stride) // 2 - (reach - 1) // 2 if is_padded else 0
    return first + np.add.outer(np.arange(count) * stride, np.arange(size) * dilation)


def flat_positions(sizes, placings):
    """(*counts, *window) indices into a flattened image, with -1 for padding."""
    rank, index, inside = len(sizes), 0, True
    for axis, (length, positions) in enumerate(zip(sizes, placings, strict=True)):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = positions.shape
        positions = positions.reshape(shape)
        index, inside = index * length + positions, inside & (positions >= 0) & (positions < length)
    return np.where(inside, index, -1)


def patches(x, placings, fill=0.0):
    """(batch, channels, windows, elements)"""
    index = flat_positions(x.shape[2:], placings)
    flat = np.concatenate([x.reshape(*x.shape[:2], -1), np.full((*x.shape[:2], 1), fill)], 2)
    return flat[:, :, index.reshape(np.prod(index.shape[: len(placings)]), -1)]


def unpatched(values, shape, placings):
    """The transpose of `patches`."""
    flat = np.zeros((np.prod(shape[2:]) + 1, *shape[:2]))
    np.add.at(flat, flat_positions(shape[2:], placings).ravel(), values.reshape(*shape[:2], -1).transpose(2, 0, 1))
    return flat[:-1].transpose(1, 2, 0).reshape(shape)


def convolution(w, x, placings, dy=None):
    """The result; or, given its gradient, those of w and x."""
    groups = x.shape[1] // w.shape[1]
    taken = patches(x, placings)
    taken = taken.reshape(len(x), groups, w.shape[1], *taken.shape[2:])
    filters = w.reshape(groups, len(w) // groups, w.shape[1], -1).astype(np.float64)
    if dy is None:
        y = np.einsum("ngcpk,gock->ngop", taken, filters, optimize=True)
        return y.reshape(len(x), len(w), *map(len, placings))
    dy = dy.reshape(len(x), groups, len(w) // groups, -1)
    of_patches = np.einsum("ngop,gock->ngcpk", dy, filters, optimize=True)
    of_w = np.einsum("ngop,ngcpk->gock", dy, taken, optimize=True)
    return of_w.reshape(w.shape), unpatched(of_patches, x.shape, placings)


def value_and_gradients(y, arguments, dy, wanted):
    state, values = y.forward(arguments, y.outputs, set(y.outputs))
    gradients = y.backward(state, {y.output: dy}, set(wanted))
    return [values[y.output], *(gradients[variable] for variable in wanted)]


def assert_all_close(found, expected):
    """To a few rounding errors of the largest element."""
    for own, due in zip(found, expected, strict=True):
        tolerance = 30 * np.finfo(own.dtype).eps * max(1, np.abs(due).max())
        np.testing.assert_allclose(own, due, rtol=0, atol=tolerance, strict=False)
        assert own.shape == due.shape
