"""Every kernel that any test gives the stand-in is first compiled by NVRTC. These tests see to it that it is so."""

import numpy as np
import pytest
import stand_in

from cntkpy._core.cpu import baseline_32
from cntkpy._core.cuda import kernels, libraries  # noqa: F401
from cntkpy._core.cuda.recipes import RECIPES, launch, prelude


def source(body):
    return prelude(np.dtype(np.float32)) + launch("kernel", body, blocks=1).kernel[1]


def test_every_kernel_of_the_cpu_has_a_recipe():
    assert set(baseline_32.KERNELS) - set(RECIPES) == {"pack", "winograd", "winograd_weights_gradient"}


@pytest.mark.parametrize("architecture", [80, 90])
def test_nvrtc_gives_machine_code(architecture):
    assert libraries.compile_source(source("__syncthreads();"), architecture).startswith(b"\x7fELF")


@pytest.mark.skipif(not stand_in.ARCHITECTURES, reason="CNTKPY_TEST_ARCHITECTURES is empty")
def test_what_only_the_host_can_compile_does_not_run(simulated_gpu):
    only_for_the_host = source("stand_in_fence();")
    stand_in.compile(only_for_the_host)
    with pytest.raises(libraries.GpuError, match="stand_in_fence"):
        libraries.translate(only_for_the_host, 90)
