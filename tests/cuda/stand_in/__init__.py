"""A strict stand-in for NVIDIA's driver, cuBLAS and cuDNN, which runs the source of kernels on the host.

It refuses what a card would refuse, and also what a card would get wrong only now and then: the host touching device
memory (a segmentation fault), a load or store that is out of bounds or misaligned, a race between threads, a result
read before it was waited for, a call that spoils a capture. Fresh memory holds NaN. `complaints` gives the reasons.
It has only the functions that cntkpy calls.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from cntkpy._core.cuda import libraries
from cntkpy._core.cuda.libraries import translate as _translate_by_nvrtc

# NVRTC must compile each kernel for these before it is run here. An empty list makes a first run three times as quick.
ARCHITECTURES = [int(name) for name in os.environ.get("CNTKPY_TEST_ARCHITECTURES", "80 90").split()]
HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), f"cntkpy-stand-in-{os.getuid()}")
COMPILER = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-fPIC", "-pipe"]
KERNEL = re.compile(r'extern "C"\s+__global__\s+void\s+(?:__launch_bounds__\(([^()]*)\)\s+)?(\w+)\s*\(')
DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")


def include_flags():
    """For NVIDIA's headers, as its wheels install them."""
    cuda, cudnn = (
        next(path for path in distribution(package).files if path.name == header).locate().parent
        for package, header in [("nvidia-cuda-runtime", "cuda.h"), ("nvidia-cudnn-cu13", "cudnn.h")]
    )
    return [f"-isystem{folder}" for folder in (cuda, cuda / "cccl", cudnn)]


def _built(text, build):
    CACHE.mkdir(mode=0o700, exist_ok=True)
    path = CACHE / (hashlib.sha256(repr((COMPILER, text)).encode()).hexdigest()[:32] + ".so")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            build(Path(folder, path.name))
            Path(folder, path.name).rename(path)
    return str(path)


def _run(*arguments, source=""):
    done = subprocess.run([*COMPILER, *arguments], input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


@functools.cache
def library():
    """The path of one library with the functions of the driver, cuBLAS and cuDNN."""
    source = "".join(path.read_text() for path in sorted(HERE.glob("*.cpp"), reverse=True))
    flags = ["-O2", "-ftree-vectorize", "-shared", "-Wl,-Bsymbolic-functions", f"-I{HERE}", *include_flags()]
    text = source + (HERE / "machine.h").read_text()
    # Kernels find it by this name. Its symbols stay out of the global scope, where NVIDIA's own may be too.
    flags += ["-Wl,-soname,libstand_in.so"]
    return _built(text, lambda path: _run(*flags, "-xc++", "-", "-o", path, "-ldl", source=source))


def compile(source):
    """What `cuModuleLoadData` takes here, in place of NVRTC's output."""
    kernels = "".join(f"STAND_IN_KERNEL({name}, {bounds or 1024})\n" for bounds, name in KERNEL.findall(source))
    source = DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)stand_in_place.shared;", source)
    source = (HERE / "shim.h").read_text() + re.sub(r'extern "C"(?=\s+__global__)', "", source) + "\n" + kernels

    def build(path):
        flags = ["-Og", "-fsanitize=thread", "-ffp-contract=off", "-fno-exceptions", "-fno-threadsafe-statics"]
        _run(*flags, "-fvisibility-inlines-hidden", "-xc++", "-", "-c", "-o", f"{path}.o", source=source)
        _run("-shared", "-nostdlib", "-Wl,-Bsymbolic", f"{path}.o", library(), "-o", path)

    return _built(source, build).encode() + b"\0"


@functools.cache
def _translate(source, architecture):
    for known in ARCHITECTURES:
        _translate_by_nvrtc(source, known)
    return compile(source)


def install():
    """Have cntkpy use the stand-in. This must come before its first use of a GPU."""
    os.environ.setdefault("CNTKPY_CACHE", str(CACHE))
    libraries.open_library = lambda name: ctypes.CDLL(library())
    libraries.translate = _translate


def _control(name, result, *arguments):
    function = ctypes.CDLL(library())[f"stand_in_{name}"]
    function.restype = result
    return function(*arguments)


def complaints():
    """Why calls have failed since this was last asked. It also clears a kernel's fault, which fails every call."""
    return _control("complaints", ctypes.c_char_p).decode().splitlines()


def tally(what):
    """The calls so far of a function, such as "cuMemAlloc_v2".

    Or, outside graphs, of a kind: "kernels", "products", "convolutions", "uploads", "downloads", "copies", "fills" or
    "waits".
    """
    return _control("tally", ctypes.c_long, what.encode())


def fail(name, call=1):
    """Have a function fail once, at its so-manyth call from now."""
    _control("fail", None, name.encode(), call)


def memory_used(device=0):
    return _control("memory_used", ctypes.c_size_t, device)


@contextlib.contextmanager
def _setting(name, kind, value):
    before = _control(f"set_{name}", kind, kind(value))
    try:
        yield
    finally:
        _control(f"set_{name}", kind, kind(before))


def memory_limit(size):
    """Within this context, each device has so many bytes in all."""
    return _setting("memory_limit", ctypes.c_size_t, size)


def most_blocks(count):
    """Within this context, larger grids are cut to so many blocks, as cntkpy cuts very large ones."""
    return _setting("most_blocks", ctypes.c_uint, count)


def device_count(count):
    """Within this context there are so many devices; otherwise two."""
    return _setting("device_count", ctypes.c_int, count)
