"""Builds the Cython modules: each .pyx under cntkpy/_core, and the CPU kernels once per level and precision."""

import os
import platform
import runpy
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("cntkpy/_core")
GENERATED = Path("build/generated")
JOBS = os.cpu_count() or 1

# Kernels never read errno or floating-point flags; results stay IEEE.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-Wno-unused-function",
    "-fno-math-errno",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",
]
LEVELS = {"baseline": []}
# The platform that is built for, which need not be this one. A universal Python on macOS names none.
if (sysconfig.get_platform().replace("universal2", platform.machine())).endswith("x86_64"):
    LEVELS["avx2"] = ["-mavx2", "-mfma"]
    LEVELS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"]


def generate(name, text):
    path = GENERATED / name
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def extension(name, source, flags=()):
    return Extension(
        name,
        [str(source)],
        language="c++",
        include_dirs=[str(CORE), numpy.get_include()],
        depends=[str(header) for header in CORE.rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags],
    )


def kernel_extensions():
    table = runpy.run_path(str(CORE / "scalar_table.py"))["SCALAR_OPS"]
    generate("scalar_loops.pxi", runpy.run_path(str(CORE / "cpu/scalar_loops.py"))["source"](table.values()))
    for level, flags in LEVELS.items():
        for bits in (32, 64):
            # Two extensions cannot share a .pyx, so each gets a stub.
            stub = generate(f"{level}_{bits}.pyx", 'include "cntkpy/_core/cpu/kernels.pxi"\n')
            yield extension(f"cntkpy._core.cpu.{stub.stem}", stub, [*flags, f"-DREAL_BITS={bits}"])


modules = [extension(".".join(path.with_suffix("").parts), path) for path in sorted(CORE.rglob("*.pyx"))]
setup(
    ext_modules=cythonize(
        [*kernel_extensions(), *modules],
        build_dir="build/cython",
        include_path=[".", str(GENERATED)],
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
    ),
    options={"build_ext": {"parallel": JOBS}},
)
