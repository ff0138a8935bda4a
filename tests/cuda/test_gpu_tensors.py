"""Matrix and TensorView on a GPU, against the CPU and NumPy."""

import ctypes
import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import stand_in

import cntkpy as C
from cntkpy._core.cuda.encoding import programs, single_call
from cntkpy._core.cuda.launcher import gpu_at
from cntkpy._core.cuda.libraries import compile_source
from cntkpy._core.scalar_table import OPCODES, REDUCTIONS

DTYPES = [np.float32, np.float64]


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, dtype) * 2 - 1


def assert_close(found, due, scale=1):
    found = np.asarray(found)
    np.testing.assert_allclose(found, due, rtol=0, atol=scale * 20 * np.finfo(found.dtype).eps)


# The comparisons of CNTK's MathPerformanceTests, with their tolerances. The stand-in gets smaller large tensors.
@pytest.mark.parametrize(
    ("is_reduction", "layer", "smaller_layer", "bias", "tolerance"),
    [
        (False, (256, 512), (256, 512), (256, 512), 1e-8),
        (False, (2, 3), (2, 3), (1, 3), 1e-8),
        (False, (32, 128, 28, 28), (2, 128, 28, 28), (128, 1, 1), 1e-8),
        (False, (32, 64, 256, 256), (2, 64, 16, 256), (64, 1, 1), 1e-8),
        (True, (1024, 2048), (1024, 2048), (2048,), 1e-4),
        (True, (32, 64, 256, 256), (2, 64, 64, 256), (64, 1, 1), 1e-1),
    ],
)
def test_the_six_comparisons(gpu, pytestconfig, is_reduction, layer, smaller_layer, bias, tolerance):
    layer = noise(*(layer if pytestconfig.option.device == "gpu" else smaller_layer))

    def compute(device):
        x, b = C.TensorView(layer, device=device), C.TensorView(noise(*bias, seed=1), device=device)
        return b.do_copy_of(1, x, 1) if is_reduction else C.TensorView(0 * layer, device=device).assign_sum_of(x, b)

    result = compute(gpu)
    assert result.device == gpu
    assert result.is_equal_to(compute(C.cpu()), tolerance)


def test_the_bias_kernels_move_sixteen_bytes_at_once_and_spill_nothing():
    layer, bias = ((32, 64, 65536), (64 * 65536, 65536, 1), True), ((1, 64, 1), (0, 1, 0), True)
    addition = single_call(4, [layer, layer, bias], [1, 1, 0, -1, 0, OPCODES["sum"], 0, 1, 2, 2])
    calls, kernels = [("map", addition), ("reduce", single_call(4, [bias, layer], [0, 0, 0, 0, 1]))], {}
    programs(calls, lambda listed: kernels.update(listed) or dict.fromkeys(listed, 0))
    # A card that NVRTC does not know gets PTX, which can be read.
    added, summed = (compile_source(kernels[name], 990) for name in ("fused_map", "fused_reduce"))
    assert b"ld.global.v4" in added and b"st.global.v4" in added and summed.count(b"ld.global.v4") >= 4
    assert b".local" not in added + summed


def test_grids_that_are_cut_short(simulated_gpu):
    x = noise(5, 3000)
    with stand_in.most_blocks(2):
        doubled = C.Matrix(x, simulated_gpu) * 2
        total = C.TensorView(np.zeros(3000, np.float32), device=simulated_gpu).assign_copy_of(doubled)
        product = C.Matrix(sp.csr_array(x), simulated_gpu).T @ x[:, :3]
        assert_close(total, 2 * x.sum(0), 3)
        assert_close(product, x.T @ x[:, :3], 3)


VIEWS = [np.s_[...], np.s_[1:, :, 1:5], np.s_[::-1, ::2, ::-2], np.s_[:, 2:3, :4], np.s_[:0]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("part", VIEWS)
def test_maps_on_views(gpu, dtype, part):
    arrays = [noise(3, 5, 8, dtype=dtype), noise(3, 5, 8, dtype=dtype, seed=1), noise(5, 1, dtype=dtype)]
    result, x, column = (C.TensorView(array, device=gpu) for array in arrays)
    rows = part[1] if isinstance(part, tuple) else np.s_[:]
    result[part].do_sum_of(0.5, x[part], column[rows], alpha=3)
    arrays[0][part] = 0.5 * arrays[0][part] + 3 * (arrays[1][part] + arrays[2][rows])
    assert_close(result, arrays[0], 5)
    assert_close(result[part], arrays[0][part], 5)


def test_an_input_that_overlaps_the_result(gpu):
    x = C.TensorView(np.arange(600.0), device=gpu)
    x[1:].assign_sum_of(x[:-1], 0.5)
    assert x.numpy().tolist() == [0, *(np.arange(599) + 0.5)]


@pytest.mark.parametrize(
    ("shape", "kept"),
    [
        ((20000,), ()),
        ((20001,), ()),
        ((700, 3), (700, 1)),
        ((3, 700), (3, 1)),
        ((2100, 12), (12,)),
        ((2100, 5), (5,)),
        ((3, 1100), (1100,)),
        ((40, 3, 500), (3, 1)),
        ((2, 3, 4, 5, 8), (3, 1, 5, 1)),
        ((2, 3, 4, 5, 8), (2, 1, 4, 1, 8)),
        ((0, 4), (4,)),
    ],
)
def test_sums_over_any_axes(gpu, shape, kept):
    x, before = noise(*shape), noise(*kept, seed=1)
    axes = tuple(axis for axis, size in enumerate((1,) * (len(shape) - len(kept)) + kept) if size == 1)
    due = 0.5 * before + 2 * x.sum(axes, np.float64).reshape(kept)
    results = [C.TensorView(before, device=gpu).do_copy_of(0.5, C.TensorView(x, device=gpu), 2) for _ in range(2)]
    assert_close(results[0], due, max(1, np.abs(due).max()))
    assert results[0].is_equal_to(results[1], 0)


@pytest.mark.parametrize("reduction", REDUCTIONS[1:])
def test_other_reductions(gpu, reduction):
    x = 1 + noise(3, 20000, dtype=np.float64) / 100
    x[1, 777] = np.nan
    found, due = (
        C.TensorView(np.zeros((3, 1)), device=device).assign_copy_of(x, reduction=reduction).numpy()
        for device in (gpu, C.cpu())
    )
    np.testing.assert_allclose(found, due, rtol=1e-11)


def layouts(array, device):
    """The matrix by rows, by columns, inside a larger one, and with strides that cuBLAS cannot take."""
    yield C.Matrix(array, device)
    yield C.Matrix(array.T.copy(), device).T
    yield C.Matrix(C.TensorView(np.pad(array, 1), device=device)[1:-1, 1:-1])
    yield C.Matrix(C.TensorView(array[::-1].repeat(2, 1), device=device)[::-1, ::2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "k", "n"), [(5, 7, 3), (1, 7, 3), (5, 1, 3), (5, 7, 1), (1, 1, 1), (5, 0, 3), (0, 2, 3)])
def test_products_in_every_layout(gpu, dtype, m, k, n):
    a, b, c = noise(m, k, dtype=dtype), noise(k, n, dtype=dtype, seed=1), noise(m, n, dtype=dtype, seed=2)
    for left in layouts(a, gpu):
        for right in layouts(b.T, gpu):
            for result in layouts(c, gpu):
                C.Matrix.multiply_and_weighted_add(0.5, left, False, right, True, 2, result)
                assert_close(result, 0.5 * a.astype(float) @ b + 2 * c, 3)


def test_operators_stay_on_the_gpu(gpu):
    a, b = noise(4, 4), noise(4, 4, seed=1)
    c = C.Matrix(a, gpu)
    c += (c * 2.0) @ b - 1
    c = b @ c.inplace_sigmoid() / C.Matrix(b + 2)
    assert (c.device, c.T.device, c.to(C.cpu()).device) == (gpu, gpu, C.cpu())
    assert c.to(gpu) is c
    assert_close(c, b @ (1 / (1 + np.exp(1 - a - 2 * a @ b))) / (b + 2))
    copy = pickle.loads(pickle.dumps(c))
    assert copy.device == gpu and copy.is_equal_to(c, 0)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_products(gpu, form):
    matrix, dense = sp.random(300, 9, 0.4, form, np.float32, 0), noise(9, 5)
    sparse = C.Matrix(matrix, gpu)
    assert sparse.is_sparse and (sparse.device, (sparse * 2).device, (sparse @ dense).device) == (gpu,) * 3
    assert_close(sparse @ dense, matrix @ dense, 3)
    assert_close(C.Matrix(dense.T, gpu) @ sparse.T, (matrix @ dense).T, 3)
    assert_close(sparse.T @ sparse, (matrix.T @ matrix).toarray(), 50)
    assert_close(sparse + 1, matrix.toarray() + 1)
    wide = noise(300, 260)
    assert_close(sparse.T @ wide, matrix.T @ wide, 50)
    matrix.indices[3] = 1000
    with pytest.raises(ValueError, match="out of range"):
        C.Matrix(matrix, gpu) @ dense


def test_the_default_device(gpu):
    on_host = C.Matrix([[1, 2]])
    C.try_set_default_device(gpu)
    assert (C.Matrix([[1]]).device, C.TensorView([1]).device) == (gpu, gpu)
    assert (on_host.T.device, (on_host @ np.ones((2, 1), "f")).device, C.TensorView(on_host).device) == (C.cpu(),) * 3


def test_operands_on_different_devices_are_refused(simulated_gpu):
    first, second = (C.Matrix([[1]], C.gpu(number)) for number in (0, 1))
    for operation in (lambda: first + second, lambda: first @ second, lambda: C.TensorView([0]).add_copy_of(first)):
        with pytest.raises(ValueError, match=r"an input is on GPU.* but the result is on"):
            operation()
    assert (first + second.to(simulated_gpu)).numpy().tolist() == [[2]]


def test_numpy_never_sees_device_memory(gpu):
    x = C.TensorView(np.arange(4.0), device=gpu)
    assert repr(x).startswith("TensorView(shape=(4,), dtype=float64, device=GPU[0]")
    assert (np.sum(x), x[2].numpy(), x[None][0, 3].numpy()) == (6, 2, 3)
    with pytest.raises(TypeError):
        x[True]
    with pytest.raises(ValueError, match="cannot share"):
        np.array(x, copy=False)
    with pytest.raises((RuntimeError, BufferError)):
        np.from_dlpack(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2, 3]


def test_transfers_of_several_chunks(gpu):
    for size in (0, 2**20, 2**20 + 1, 5 * 2**20 + 7):
        array = noise(size)
        assert np.array_equal(C.TensorView(array, device=gpu).numpy(), array)


def test_tensors_of_more_elements_than_an_int_counts(gpu, pytestconfig):
    if pytestconfig.option.device != "gpu" or C.device.get_gpu_properties(gpu).total_memory < 16 << 10:
        pytest.skip("this needs a real GPU with 16 GiB")
    width, column = 2**20, np.arange(2**11 + 3, dtype=np.float32)[:, None]
    x = C.TensorView(np.zeros((len(column), width), np.float32), device=gpu).assign_sum_of(column, 1)
    assert x[-1, -2:].numpy().tolist() == [len(column)] * 2
    assert np.array_equal(C.TensorView(0 * column, device=gpu).assign_copy_of(x), (column + 1) * width)
    product = C.Matrix(x) @ np.ones((width, 2), np.float32)
    np.testing.assert_allclose(product, np.repeat((column + 1) * width, 2, 1), rtol=1e-3)


class Foreign:
    """Another library's array. An old one knows nothing of DLPack's versions."""

    def __init__(self, view, is_old):
        self.view, self.is_old, self.__dlpack_device__ = view, is_old, view.__dlpack_device__

    def __dlpack__(self, stream, **options):
        if self.is_old and options:
            raise TypeError("unexpected keyword")
        return self.view.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("is_old", [False, True])
def test_dlpack_shares_memory_and_keeps_it_alive(gpu, is_old):
    gc.collect()
    used = gpu_at(0).used_bytes
    owner = C.TensorView(np.zeros((3, 4)), device=gpu)
    shared = C.TensorView(Foreign(owner[1:, ::2], is_old))
    shared.add_copy_of(2)
    assert shared.device == gpu and owner.numpy().tolist() == [[0] * 4, [2, 0, 2, 0], [2, 0, 2, 0]]
    del owner
    assert gpu_at(0).used_bytes > used
    del shared
    assert gpu_at(0).used_bytes == used


def test_another_librarys_arrays_go_wherever_numpys_do(gpu):
    rows = noise(3, 4)
    foreign = Foreign(C.TensorView(rows, device=gpu), is_old=False)
    x, steps, w = C.input_variable(4), C.sequence.input_variable(4), C.parameter((3, 4))
    w.value = foreign
    assert C.Value(foreign).device == C.Matrix(foreign).device == gpu
    for found in (w.value, (-x).eval(foreign, device=gpu) * -1, -(-steps).eval([foreign])[0], C.Value(foreign)):
        assert_close(found, rows)


def test_a_capsule_names_the_gpu_and_waits_for_it(simulated_gpu):
    x = C.TensorView(np.zeros(4), device=C.gpu(1))
    waits = stand_in.tally("cuStreamWaitEvent")
    capsule = x.__dlpack__()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, b"dltensor")
    assert tuple((ctypes.c_int32 * 2).from_address(pointer + 8)) == x.__dlpack_device__() == (2, 1)
    assert stand_in.tally("cuStreamWaitEvent") == waits + 1


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_dlpack_with_other_libraries(gpu, pytestconfig, library):
    if pytestconfig.option.device != "gpu":
        pytest.skip("this needs a real GPU")
    other = pytest.importorskip(library)
    ours = C.TensorView(np.ones(2**22, np.float32), device=gpu)
    theirs = other.from_dlpack(ours)
    for _ in range(10):
        theirs *= 2
        C.TensorView(theirs).add_copy_of(-1)
    assert float(theirs.max()) == float(theirs.min()) == ours.numpy()[-1] == 1
