"""Matrix and TensorView, beside NumPy and PyTorch. Every peer writes into memory that it already has, where it can."""

import numpy as np

from workloads import IDIOM, uniform

ALPHA, BETA = 0.324, 0.632


def wrapped(peer, arrays, kind="Matrix"):
    if peer == "torch":
        import torch

        return [torch.from_numpy(array) for array in arrays]
    if peer == "cntkpy":
        import cntkpy

        return [getattr(cntkpy, kind)(array) for array in arrays]
    return arrays


def factors(peer, m, k, n, dtype="float32"):
    return wrapped(peer, [uniform(*shape, dtype=dtype) for shape in ((m, k), (k, n), (m, n))])


def product(peer, m, k, n, dtype="float32"):
    """c = a @ b"""
    a, b, c = factors(peer, m, k, n, dtype)
    if peer == "cntkpy":
        multiply = type(a).multiply_and_weighted_add
        return lambda: multiply(1, a, False, b, False, 0, c)
    multiply = (np.dot if "dot" in IDIOM else np.matmul) if peer == "numpy" else __import__("torch").mm
    return lambda: multiply(a, b, out=c)


def weighted_add(peer, m, k, n):
    """c = alpha * a @ b + beta * c"""
    a, b, c = factors(peer, m, k, n)
    if peer == "cntkpy":
        multiply = type(a).multiply_and_weighted_add
        return lambda: multiply(ALPHA, a, False, b, False, BETA, c)
    if peer == "torch":
        return lambda: c.addmm_(a, b, alpha=ALPHA, beta=BETA)
    from scipy.linalg.blas import sgemm

    return lambda: sgemm(ALPHA, b.T, a.T, BETA, c.T, overwrite_c=True)


def product_plus_sigmoid(peer, m, k, n):
    """sigmoid(a @ b + d), into new memory"""
    a, b, d = factors(peer, m, k, n)
    if peer == "cntkpy":
        return lambda: (a @ b + d).inplace_sigmoid()
    if peer == "torch":
        return lambda: d.addmm(a, b).sigmoid_()
    np.seterr(over="ignore")
    return lambda: 1 / (1 + np.exp(-(a @ b + d)))


def scaled_accumulation(peer, m, k, n):
    """c += (a * x) @ (b * y), with operators"""
    a, b, c = factors(peer, m, k, n)
    return lambda: c.__iadd__((a * 1.5) @ (b * 3.45))


def sparse_product(peer, m, k, n, entries):
    """dense @ sparse, with so many entries in each column"""
    import scipy.sparse

    dense = uniform(m, k)
    sparse = scipy.sparse.random(k, n, entries / k, "csc", np.float32, np.random.default_rng(0))
    if peer == "torch":
        import torch

        dense, sparse = torch.from_numpy(dense), torch.from_numpy(sparse.toarray()).to_sparse_csc()
    elif peer == "cntkpy":
        dense, sparse = wrapped(peer, [dense, sparse])
    return lambda: dense @ sparse


def addition(peer, shape, bias_shape):
    x, bias, out = wrapped(peer, [uniform(*shape), uniform(*bias_shape), uniform(*shape)], "TensorView")
    if peer == "cntkpy":
        return lambda: out.assign_sum_of(x, bias)
    add = np.add if peer == "numpy" else __import__("torch").add
    return lambda: add(x, bias, out=out)


def summed_axes(shape, bias_shape):
    padded = [1] * (len(shape) - len(bias_shape)) + bias_shape
    return tuple(axis for axis, size in enumerate(padded) if size == 1)


def bias_gradient(peer, shape, bias_shape):
    gradient, bias = wrapped(peer, [uniform(*shape), uniform(*bias_shape)], "TensorView")
    if peer == "cntkpy":
        return lambda: bias.do_copy_of(1, gradient, 1)
    axes = summed_axes(shape, bias_shape)
    return lambda: bias.__iadd__(gradient.sum(axes).reshape(bias_shape))
