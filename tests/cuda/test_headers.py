"""What the product declares of CUDA is what NVIDIA's headers declare."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
import stand_in
from cuda import pathfinder

DECLARATIONS = (Path(__file__).parents[2] / "cntkpy/_core/cuda/api.pxd").read_text(encoding="utf-8")
FUNCTION = r"^    ([\w *]+) \(\*(\w+)\)\(([^()]*)\) noexcept nogil$"
PREAMBLE = """
#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <type_traits>
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
template <class A, class B>
constexpr bool alike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
"""


def disagreements(declarations):
    """The names on which the compiler finds fault."""
    forms = {
        r"^ctypedef ([\w *]+) (\w+)$": lambda ours, name: (name, f"alike<{ours}, {name}>"),
        r"^    (\w+) = (\w+)$": lambda name, value: (name, f"{name} == {value}"),
        # Where a header renames a function, as to name_v2, the symbol with the plain name is an older one.
        FUNCTION: lambda result, name, parameters: (
            name,
            f"std::is_same_v<decltype({name}), {result}({parameters})> && sizeof EXPANDED({name}) == {len(name) + 1}",
        ),
    }
    checks = []
    for form, check in forms.items():
        checks += [check(*parts) for parts in re.findall(form, declarations, re.MULTILINE)]
        declarations = re.sub(form, "", declarations, flags=re.MULTILINE)
    assert not re.sub(r"#.*|cdef (enum|struct \w+):", "", declarations).strip(), "a declaration is not understood"
    source = PREAMBLE + "".join(f'static_assert({condition}, "wrong {name}");\n' for name, condition in checks)
    command = [*stand_in.COMPILER, *stand_in.include_flags(), "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    names = set(re.findall(r"error: static.assert.*wrong (\w+)", done.stderr))
    assert done.stderr.count("error:") == len(names), done.stderr
    return names


def test_types_constants_and_signatures():
    assert not disagreements(DECLARATIONS)


def test_mistakes_would_be_found():
    mistakes = """
ctypedef int CUdeviceptr
    CUBLAS_OP_T = 2
    CUresult (*cuMemsetD8Async)(CUdeviceptr, unsigned char, int, CUstream) noexcept nogil
    CUresult (*cuMemFree)(CUdeviceptr) noexcept nogil
"""
    assert disagreements(mistakes) == {"CUdeviceptr", "CUBLAS_OP_T", "cuMemsetD8Async", "cuMemFree"}


@pytest.mark.parametrize("title", ["cublas", "cudnn"])
def test_the_real_library_has_the_functions(title):
    names = [name for _, name, _ in re.findall(FUNCTION, DECLARATIONS, re.MULTILINE) if name.startswith(title)]
    library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(title).abs_path)
    assert names
    assert all(hasattr(library, name) for name in names)
