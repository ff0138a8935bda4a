"""Finds NVIDIA's libraries, and compiles kernels with NVRTC, keeping the results on disk."""

import ctypes
import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_INSTALL = "install the extra, as in pip install 'cntkpy[cuda]'"
_DIGEST_BYTES = 32


class GpuError(RuntimeError):
    """CUDA is missing, or one of its calls failed."""


def open_library(name: str) -> ctypes.CDLL:
    """`name` is "cuda", for the driver, or "cublas" or "cudnn"."""
    try:
        from cuda import pathfinder
    except ImportError:
        raise GpuError(f"the package cuda-pathfinder is missing; {_INSTALL}") from None
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError) as error:
        if name == "cuda":
            raise GpuError("NVIDIA's driver (libcuda.so.1) was not found") from error
        raise GpuError(f"NVIDIA's library {name} was not found; {_INSTALL}") from error


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        raise GpuError(f"the package cuda-bindings is missing; {_INSTALL}") from None
    try:
        nvrtc.nvrtcVersion()
    except (OSError, RuntimeError) as error:
        raise GpuError(f"NVIDIA's library nvrtc was not found; {_INSTALL}") from error
    return nvrtc


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_nvrtc(), name)(*arguments)
    if status:
        raise GpuError(f"{name} failed: {status.name}")
    return results[0] if len(results) == 1 else results


def compiler_version() -> tuple[int, int]:
    return tuple(_call("nvrtcVersion"))


def architectures() -> list[int]:
    """Those that NVRTC compiles for, as 90 for compute capability 9.0."""
    return list(_call("nvrtcGetSupportedArchs"))


def compile_source(source: str, architecture: int) -> bytes:
    """Machine code; or, for a card that NVRTC does not know, PTX for the driver to finish."""
    target = max(known for known in architectures() if known <= architecture)
    prefix, form = ("sm", "CUBIN") if target == architecture else ("compute", "PTX")
    options = [f"--gpu-architecture={prefix}_{target}".encode(), b"--std=c++17"]
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])

    def fetch(part: str) -> bytes:
        contents = bytearray(_call(f"nvrtcGet{part}Size", program))
        _call(f"nvrtcGet{part}", program, contents)
        return bytes(contents)

    try:
        if _nvrtc().nvrtcCompileProgram(program, len(options), options)[0]:
            raise GpuError(f"NVRTC did not compile a kernel:\n{fetch('ProgramLog')[:-1].decode(errors='replace')}")
        return fetch(form)
    finally:
        _call("nvrtcDestroyProgram", program)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("CNTKPY_CACHE") or Path(base, "cntkpy"), "kernels")


def translate(source: str, architecture: int) -> bytes:
    """As `compile_source`, through the cache. The driver trusts what it loads, so each file starts with a checksum."""
    path = cache_folder() / hashlib.sha256(repr((source, architecture, compiler_version())).encode()).hexdigest()
    with suppress(OSError):
        contents = path.read_bytes()
        if contents[:_DIGEST_BYTES] == hashlib.sha256(contents[_DIGEST_BYTES:]).digest():
            return contents[_DIGEST_BYTES:]
    image = compile_source(source, architecture)
    # A cache that cannot be written costs only time.
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, "new").write_bytes(hashlib.sha256(image).digest() + image)
            Path(folder, "new").replace(path)
    return image
