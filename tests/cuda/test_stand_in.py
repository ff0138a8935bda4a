"""The stand-in catches the mistakes that it is there to catch."""

import ctypes
import subprocess
import sys
import threading
from ctypes import byref, c_float, c_size_t, c_void_p

import numpy as np
import pytest
import stand_in

KERNELS = """
extern "C" __global__ void __launch_bounds__(64) total(float* x) {
    __shared__ float sums[2];
    extern __shared__ float spare[];
    float sum = spare[threadIdx.x] = x[threadIdx.x];
    for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    x[threadIdx.x] = sums[0] + sums[1] + spare[63 - threadIdx.x];
}
extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void beyond(float* x) { x[threadIdx.x + 1] = 0; }
extern "C" __global__ void askew(float* x) { if (!threadIdx.x) *(float4*)(x + 1) = make_float4(0, 0, 0, 0); }
extern "C" __global__ void shift(float* x) { x[threadIdx.x] = x[threadIdx.x ^ 32]; }
extern "C" __global__ void unfenced(float* x) {
    __shared__ float kept[64];
    kept[threadIdx.x] = 1;
    x[threadIdx.x] = kept[threadIdx.x ^ 1];
}
extern "C" __global__ void fenced(float* x) {
    __shared__ float kept[64];
    kept[threadIdx.x] = x[threadIdx.x];
    __syncwarp();
    x[threadIdx.x] = kept[threadIdx.x ^ 1];
}
extern "C" __global__ void stuck(float* x) {
    if (threadIdx.x) __syncthreads();
    else x[0] = __shfl_sync(~0u, 1.f, 1);
}
"""


class Card:
    def __init__(self):
        self.api = ctypes.CDLL(stand_in.library())
        self.api.cuInit(0)
        assert self.api.cuCtxPushCurrent_v2(self.made("cuDevicePrimaryCtxRetain", 0)) == 0
        self.stream = self.made("cuStreamCreate", 1)
        self.module = self.made("cuModuleLoadData", stand_in.compile(KERNELS))
        self.x = self.made("cuMemAlloc_v2", c_size_t(256))

    def made(self, name, *arguments):
        result = c_void_p()
        assert self.api[name](byref(result), *arguments) == 0, stand_in.complaints()
        return result

    def launch(self, name, x=None, blocks=1, threads=64):
        kernel = self.made("cuModuleGetFunction", self.module, name.encode())
        parameters = (c_void_p * 1)(ctypes.addressof(x or self.x))
        return self.api.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 256, self.stream, parameters, None)

    def write(self, values):
        assert self.api.cuMemcpyHtoDAsync_v2(self.x, np.float32(values).ctypes, c_size_t(256), self.stream) == 0

    def read(self):
        values = np.zeros(64, np.float32)
        assert self.api.cuMemcpyDtoHAsync_v2(values.ctypes, self.x, c_size_t(256), self.stream) == 0
        return values


@pytest.fixture
def card():
    card = Card()
    yield card
    stand_in.complaints()
    card.api.cuMemFree_v2(card.x)
    card.api.cuCtxPopCurrent_v2(None)


def test_every_function_has_the_signature_in_the_headers():
    # One that differs would be a C++ overload, with a mangled name.
    names = subprocess.run(["nm", "-DC", "--defined-only", stand_in.library()], capture_output=True, text=True).stdout
    ours = [line for line in names.splitlines() if line.split()[2].startswith("cu") and "current_context" not in line]
    assert len(ours) > 40
    assert not [line for line in ours if "(" in line]


def test_blocks_share_memory_and_shuffle(card):
    assert np.isnan(card.read()).all()
    card.write(range(64))
    assert card.launch("total") == card.launch("fenced") == 0
    assert card.read().tolist() == [2016 + 63 - (i ^ 1) for i in range(64)]


@pytest.mark.parametrize(
    ("kernel", "blocks", "reason"),
    [
        ("beyond", 1, "a store out of bounds"),
        ("askew", 1, "a misaligned access"),
        ("shift", 1, "a race in global memory"),
        ("twice", 2, "a race in global memory"),
        ("unfenced", 1, "a race in shared memory"),
        ("stuck", 1, "threads wait for ever"),
    ],
)
def test_faults_show_at_the_next_wait(card, kernel, blocks, reason):
    assert card.launch(kernel, blocks=blocks) == 0
    assert card.api.cuStreamSynchronize(card.stream) != 0
    assert reason in stand_in.complaints()[0]


def test_kernels_cannot_touch_the_host(card):
    host = np.zeros(64, np.float32)
    card.launch("twice", c_void_p(host.ctypes.data))
    assert card.api.cuStreamSynchronize(card.stream) == 700


def test_the_host_cannot_touch_the_device():
    script = f"""if True:
        import ctypes
        api, context, x = ctypes.CDLL({stand_in.library()!r}), ctypes.c_void_p(), ctypes.c_void_p()
        api.cuInit(0), api.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), api.cuCtxSetCurrent(context)
        print(api.cuMemAlloc_v2(ctypes.byref(x), ctypes.c_size_t(4)), flush=True)
        ctypes.string_at(x, 4)"""
    done = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("0\n", -11)


def test_limits(card):
    assert card.launch("total", threads=128) == card.launch("twice", blocks=0) == 1
    with stand_in.memory_limit(stand_in.memory_used() + 100):
        assert card.api.cuMemAlloc_v2(byref(c_void_p()), c_size_t(101)) == 2
    results = []
    thread = threading.Thread(target=lambda: results.append(card.api.cuStreamSynchronize(card.stream)))
    thread.start(), thread.join()
    assert results == [201]


def test_work_happens_when_it_is_waited_for(card):
    pinned, event = card.made("cuMemAllocHost_v2", c_size_t(256)), card.made("cuEventCreate", 2)
    seen = np.ctypeslib.as_array((c_float * 64).from_address(pinned.value))
    card.write(np.ones(64))
    card.api.cuMemcpyDtoHAsync_v2(pinned, card.x, c_size_t(256), card.stream)
    card.api.cuEventRecord(event, card.stream)
    assert np.isnan(seen).all()
    assert card.api.cuEventSynchronize(event) == 0
    assert (seen == 1).all()


def test_graphs(card):
    graph = c_void_p()
    card.write(np.ones(64))
    card.api.cuStreamBeginCapture_v2(card.stream, 1)
    card.launch("twice")
    assert card.api.cuStreamEndCapture(card.stream, byref(graph)) == 0
    executable = card.made("cuGraphInstantiateWithFlags", graph, c_size_t(0))
    assert card.api.cuGraphLaunch(executable, card.stream) == card.api.cuGraphLaunch(executable, card.stream) == 0
    assert (card.read() == 4).all()
    card.api.cuStreamBeginCapture_v2(card.stream, 1)
    assert card.api.cuMemAlloc_v2(byref(c_void_p()), c_size_t(4)) == 900
    assert card.api.cuStreamEndCapture(card.stream, byref(graph)) == 901


def test_products(card):
    handle, values = card.made("cublasCreate_v2"), np.arange(64.0)
    card.write(values)
    card.api.cublasSetStream_v2(handle, card.stream)
    a, b, c = (c_void_p(card.x.value + 4 * start) for start in (0, 12, 32))
    one, zero = byref(c_float(1)), byref(c_float(0))
    assert card.api.cublasSgemm_v2(handle, 1, 0, 3, 5, 4, one, a, 3, b, 4, zero, c, 3) == 7
    assert card.api.cublasSgemm_v2(handle, 1, 0, 3, 5, 4, one, a, 4, b, 4, zero, c, 3) == 0
    assert (card.read()[32:47].reshape(5, 3) == values[12:32].reshape(5, 4) @ values[:12].reshape(3, 4).T).all()
