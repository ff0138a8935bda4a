"""Finding, choosing and locking GPUs, and the cache of compiled kernels."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from stand_in import _translate_by_nvrtc as translate

import cntkpy as C
from cntkpy._core.cuda import libraries

SOURCE = 'extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }'


def output_of(script, **environment):
    folders = os.pathsep.join([str(Path(C.__file__).parents[1]), str(Path(__file__).parent)])
    environment = {**os.environ, "PYTHONPATH": folders, **environment}
    done = subprocess.run([sys.executable, "-c", script], env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


ASK = """
import cntkpy as C
try:
    C.gpu(0)
except ValueError as error:
    print(error, C.all_devices())
"""
INSTALL = "import stand_in, sys\nstand_in.install()\n"


def test_the_cpu_needs_nothing_of_cuda():
    script = "import sys, cntkpy as C; C.relu([1]).eval(); C.Matrix([[1]]) + 1; print(*sys.modules)"
    assert "cuda" not in output_of(script)


@pytest.mark.parametrize(
    ("preparation", "message"),
    [
        ("import sys; sys.modules['cuda.pathfinder'] = sys.modules['cuda'] = None", "pip install 'cntkpy[cuda]'"),
        (INSTALL + "sys.modules['cuda.bindings'] = None", "cuda-bindings is missing"),
        (INSTALL + "stand_in.fail('cuInit'); stand_in.device_count(0).__enter__()", "cuInit failed"),
        (INSTALL + "sys.modules['cntkpy._core.cuda.libraries'].compiler_version = lambda: (99, 0)", "needs CUDA 99"),
        (INSTALL + "sys.modules['cntkpy._core.cuda.libraries'].architectures = lambda: [100]", "capability is 9.0"),
    ],
)
def test_what_is_missing_is_named(preparation, message):
    found = output_of(preparation + ASK)
    assert found.startswith("GPU 0 cannot be used: ") and message in found


def test_without_a_card():
    found = output_of(ASK, CUDA_VISIBLE_DEVICES="")
    assert found.endswith(("driver (libcuda.so.1) was not found (CPU,)", "CUDA_ERROR_NO_DEVICE (100) (CPU,)"))


def test_descriptors(simulated_gpu):
    assert C.all_devices() == (C.gpu(0), C.gpu(1), C.cpu())
    assert (C.gpu(1).type(), C.gpu(1).id()) == (C.device.DeviceKind.GPU, 1)
    assert pickle.loads(pickle.dumps(C.all_devices())) == C.all_devices()
    properties = C.device.get_gpu_properties(C.gpu(1))
    assert (properties.device_id, properties.version_major, repr(C.gpu(1))) == (1, 9, f"GPU[1] {properties.name}")
    for number in (2, -1, 2**70):
        with pytest.raises(ValueError, match="the driver reports 2 GPUs"):
            C.gpu(number)


def test_each_rank_gets_a_gpu(simulated_gpu, monkeypatch):
    assert C.gpu() == C.gpu(0)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    for rank in range(4):
        monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", str(rank))
        assert C.gpu() == C.gpu(rank % 2)


def test_a_lock_keeps_other_processes_out(simulated_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = f"""{INSTALL}
import cntkpy as C, tempfile
tempfile.tempdir = {str(tmp_path)!r}
print(C.gpu(0).is_locked(), [C.try_set_default_device(device, True) for device in C.all_devices()])"""
    assert not simulated_gpu.is_locked() and C.try_set_default_device(simulated_gpu, acquire_device_lock=True)
    assert simulated_gpu.is_locked() and output_of(script) == "True [False, True, False]"
    assert C.try_set_default_device(C.cpu()) and not simulated_gpu.is_locked()


def test_compiled_kernels_are_kept_on_disk(monkeypatch, tmp_path):
    compiled, compile_source = [], libraries.compile_source
    monkeypatch.setattr(libraries, "compile_source", lambda *given: compiled.append(given) or compile_source(*given))
    monkeypatch.setenv("CNTKPY_CACHE", str(tmp_path))
    image = translate(SOURCE, 90)
    assert image.startswith(b"\x7fELF") and translate(SOURCE, 90) == image and len(compiled) == 1
    [path] = (tmp_path / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert translate(SOURCE, 90) == image != translate(SOURCE, 80) and len(compiled) == 3
    monkeypatch.setenv("CNTKPY_CACHE", str(path))
    assert translate(SOURCE, 90) == image


def test_a_newer_card_gets_ptx_and_a_mistake_gets_the_log():
    text = libraries.compile_source(SOURCE, 990)
    assert b".entry fill" in text and text.endswith(b"\0")
    with pytest.raises(RuntimeError, match='"y" is undefined'):
        libraries.compile_source(SOURCE.replace("= 1", "= y"), 90)
