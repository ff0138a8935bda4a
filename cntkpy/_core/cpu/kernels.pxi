# One build of the CPU kernels. KERNELS maps each name to the address of an abi.Kernel.

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from cntkpy._core.abi cimport (
    MAX_OPERANDS, MAX_RANK, MAX_REGISTERS, SCRATCH_BYTES, Call, Gemm, Kernel, Share, SparseRow, Team, Tensor,
    ceil_div, share_start, share_stop, shares_for,
)

KERNELS = {}


cdef register(str name, Kernel kernel):
    KERNELS[name] = <size_t>kernel


include "simd.pxi"
include "functions.pxi"
include "trigonometry.pxi"
include "blocks.pxi"
include "map.pxi"
include "reduce.pxi"
include "tile.pxi"
include "dots.pxi"
include "product.pxi"
include "rows.pxi"
include "sparse.pxi"
include "softmax.pxi"
include "steps.pxi"
include "selection.pxi"
include "random.pxi"
include "patches.pxi"
include "convolution.pxi"
include "winograd.pxi"
include "pooling.pxi"
include "channels.pxi"
include "attention.pxi"
include "criteria.pxi"
