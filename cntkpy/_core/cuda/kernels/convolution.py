"""Convolution is patches @ weights by cuBLAS, and the weights' gradient is patches.T @ dy.

The matrix of patches has a row for each pixel of the result, which holds each group's terms in turn. It is built for
a bounded number of pixels at a time. Groups too small for a product, depthwise ones above all, are summed directly.
cuDNN, where it is installed, does the same products without building that matrix.
"""

import os
from collections.abc import Callable
from math import prod
from typing import Any

from cntkpy._core.cuda import dnn
from cntkpy._core.cuda.kernels.maps import copy_strided
from cntkpy._core.cuda.kernels.patterns import column_sums, each_pack, pack_size
from cntkpy._core.cuda.recipes import (
    Action,
    Call,
    Matrix,
    Number,
    Pointer,
    Size,
    Tensor,
    below,
    ceil_div,
    clear,
    gemm,
    larger,
    recipe,
    repeat,
    smaller,
)

PATCH_BYTES = 256 << 20
CUDNN_ELEMENTS = 1 << 28  # of the images or results in one call
_MOST_DIRECT_WEIGHTS = 16  # of a group, for each place in the window
_EXTRAS = "bias", "addend", "gate"
_FLAGS = 5  # the options before the windows

_LOCATE = """
typedef {integer} Small;

// Where the first channel lies that a pixel of the result reads at a place in its window, or -1 beyond the edge.
INLINE Index locate(Index pixel, Small place) {{
    Index sample = pixel / PIXELS, at = sample * IMAGE_SIZE;
    Small rest = Small(pixel - sample * PIXELS), position;
    bool is_inside = true;
{axes}
    return is_inside ? at : -1;
}}
"""

_AXIS = """\
    position = Small({start}) + rest % {count} * {stride} + place % {size} * {dilation};
    rest /= {count}, place /= {size}, is_inside &= position >= 0 && position < {extent}, at += position * Index({step});
"""

_PATCHES = """
Small within = Small(at % (GROUPS * TERMS)), group = within / Small(TERMS), term = within % Small(TERMS);
Index from = locate(first + at / (GROUPS * TERMS), term / Small(INPUTS));
store(patches + at, from < 0 ? Pack() : load(image + from + group * INPUTS + term % Small(INPUTS)));
"""

_DIRECT = """
Index output = at % OUTPUTS;
Pack value = {};
#pragma unroll 9
for (Small place = 0; place < TERMS / INPUTS; place++) {
    Index from = locate(at / OUTPUTS, place);
    for (int input = 0; input < INPUTS; input++) {
        Pack weight = load(weights + (place * INPUTS + input) * OUTPUTS + output), x = {};
        if (from >= 0 && INPUTS == 1 && GROUPS == OUTPUTS) x = load(image + from + output);
        else if (from >= 0) IN_PACK(k) x.at[k] = image[from + (output + k) / (OUTPUTS / GROUPS) * INPUTS + input];
        IN_PACK(k) value.at[k] += x.at[k] * weight.at[k];
    }
}
"""

_DIRECT_GRADIENT = """
Small term = Small(column / OUTPUTS), output = Small(column % OUTPUTS);
Index from = locate(line, term / Small(INPUTS));
Index channel = output / Small(OUTPUTS / GROUPS) * INPUTS + term % Small(INPUTS);
sums[0] += (from < 0 ? zero : image[from + channel]) * dy[line * OUTPUTS + output];
"""

_FINISHES = {
    "bias": "{ Pack x = load(bias + at % OUTPUTS); IN_PACK(k) value.at[k] += x.at[k]; }",
    "addend": "{ Pack x = load(addend + at); IN_PACK(k) value.at[k] += x.at[k]; }",
    "rectified": "IN_PACK(k) value.at[k] = value.at[k] < 0 ? zero : value.at[k];",
    "gate": "{ Pack x = load(gate + at); IN_PACK(k) value.at[k] = x.at[k] > 0 ? value.at[k] : zero; }",
}


def _plane(extents: list[int], windows: list[tuple[int, ...]]) -> list[int]:
    """Two of Axis in dnn.pxd, or nothing if there are more axes, or if the two ends of one need different padding."""
    values = [1, 1, 0, 1, 1, 1] * (2 - len(windows))
    for extent, (size, stride, dilation, start, count) in zip(extents, windows, strict=True):
        if start > 0 or count != (extent - 2 * start - (size - 1) * dilation - 1) // stride + 1:
            return []
        values += extent, size, -start, stride, dilation, count
    return values if len(windows) <= 2 and 0 < max(values) < 2**30 else []


class _Convolution:
    def __init__(self, call: Call, weights: Tensor) -> None:
        self.call, self.image = call, call.operands[1]
        *extents, channels = self.image.shape
        windows = [call.options[start : start + 5] for start in range(_FLAGS, len(call.options), 5)]
        *_, self.inputs, self.outputs = weights.shape
        self.groups, self.terms = channels // self.inputs, weights.size // self.outputs
        sample_pixels = prod(window[4] for window in windows)
        self.pixels = self.image.rows * sample_pixels
        self.is_direct = self.groups > 1 and self.inputs * self.outputs // self.groups <= _MOST_DIRECT_WEIGHTS
        self.is_pointwise = True
        axes, step, reach = "", channels, max(sample_pixels, weights.size, self.groups * self.terms)
        for extent, (size, stride, dilation, start, count) in zip(extents[::-1], windows[::-1], strict=True):
            window = {"size": size, "stride": stride, "dilation": dilation, "start": start, "count": count}
            axes += _AXIS.format(**window, extent=extent, step=step)
            step, reach = step * extent, max(reach, abs(start) + count * stride + size * dilation)
            self.is_pointwise &= (size, start, count) == (1, 0, extent) and (stride == 1 or count == 1)
        self.largest = max(self.image.size, sample_pixels * self.outputs)
        self.plane = _plane(extents, windows)
        sizes = {"INPUTS": self.inputs, "OUTPUTS": self.outputs, "GROUPS": self.groups, "TERMS": self.terms}
        self.arguments: dict[str, Any] = {
            "helpers": _LOCATE.format(integer="int" if reach < 2**31 else "Index", axes=axes),
            "constants": {**sizes, "PIXELS": sample_pixels, "IMAGE_SIZE": self.image.size},
            "image": self.image.pointer("const real"),
        }

    @property
    def suits_cudnn(self) -> bool:
        fits = self.plane and 0 < 4 * self.largest <= CUDNN_ELEMENTS and all(x.is_aligned for x in self.call.operands)
        return bool(fits) and not self.is_pointwise and os.environ.get("CNTKPY_CUDNN") != "0" and dnn.is_installed()

    def by_cudnn(self, weights: Tensor, result: Tensor, is_gradient: bool) -> list[Action]:
        """cuDNN wants each filter's terms adjacent, so it works on a transposed copy of the weights."""
        ours = weights._replace(shape=(self.terms, self.outputs), strides=(self.outputs, 1))
        theirs = ours._replace(start=self.call.scratch("real", ours.size), strides=(1, self.terms))
        # With a multiple of four samples in each call, all start on 16 bytes.
        rows, most, workspace = self.image.rows, CUDNN_ELEMENTS // self.largest // 4 * 4, self.call.scratch("char", 0)

        def run(number: Size) -> list[Action]:
            first = number * most
            sizes = smaller(most, rows - first), self.image.shape[-1], self.outputs, self.groups
            image, results = (x.pointer() + first * x.size for x in (self.image, result))
            form = self.call.dtype.itemsize, is_gradient, below(0, first) * is_gradient
            return [Action("convolve", [*form, *sizes, image, theirs.pointer(), results, workspace, *self.plane])]

        runs = repeat(ceil_div(rows, most), run)
        if is_gradient:
            return [clear(theirs.pointer(), theirs.size * below(rows, 1)), runs, copy_strided(ours, theirs)]
        return [copy_strided(theirs, ours), runs]

    def with_patches(self, multiply: Callable[[Pointer, Number, Number], Action]) -> list[Action]:
        """``multiply(patches, first, count)`` for runs of pixels; at least once, even if there are none."""
        if self.is_pointwise:
            return [multiply(self.image.pointer(), 0, self.pixels)]
        width = self.groups * self.terms
        runs = larger(ceil_div(self.pixels, max(1, PATCH_BYTES // (width * self.call.dtype.itemsize))), 1)
        most = ceil_div(self.pixels, runs)
        patches, pack = self.call.scratch("real", most * width), pack_size(self.call, self.inputs)

        def run(number: Size) -> list[Action]:
            first = number * most
            count = smaller(most, self.pixels - first)
            build = each_pack("patches", _PATCHES, count * width, pack, patches=patches, first=first, **self.arguments)
            return [build, multiply(patches, first, count)]

        return [repeat(runs, run)]


@recipe("convolve")
def convolve(call: Call) -> list[Action]:
    result, _, weights, *extras = call.operands
    job, flags = _Convolution(call, weights), dict(zip((*_EXTRAS, "rectified"), call.options, strict=False))
    given = [name for name in _EXTRAS if flags[name]]
    pointers = {name: x.pointer("const real") for name, x in zip(given, extras, strict=True)}
    pointers["result"] = result.pointer()
    finish = "\n".join(step for name, step in _FINISHES.items() if flags[name]) + "\nstore(result + at, value);"
    outputs, pack, width = job.outputs, pack_size(call, job.outputs), job.outputs // job.groups
    if job.is_direct:
        arguments = {**pointers, **job.arguments, "weights": weights.pointer("const real")}
        return [each_pack("convolve", _DIRECT + finish, result.elements, pack, **arguments)]

    def multiply(patches: Pointer, first: Number, count: Number) -> Action:
        c = Matrix(result.pointer() + first * outputs, outputs, 1, width)
        a, b = Matrix(patches, job.groups * job.terms, 1, job.terms), Matrix(weights.pointer(), outputs, 1, width)
        return gemm(c, a, b, count, width, job.terms, batch=job.groups)

    actions = job.by_cudnn(weights, result, False) if job.suits_cudnn else job.with_patches(multiply)
    if any(flags.values()):
        body, constants = "Pack value = load(result + at);\n" + finish, {"OUTPUTS": outputs}
        actions.append(each_pack("finish_convolution", body, result.elements, pack, constants=constants, **pointers))
    return actions


@recipe("convolve_weights_gradient")
def weights_gradient(call: Call) -> list[Action]:
    result, _, dy, *_ = call.operands
    job = _Convolution(call, result)
    outputs, width = job.outputs, job.outputs // job.groups
    if job.is_direct:
        arguments = {**job.arguments, "result": result.pointer(), "dy": dy.pointer("const real")}
        steps = _DIRECT_GRADIENT, "result[column] = real(sums[0]);"
        return column_sums(call, "weights_gradient", *steps, job.pixels, result.size, 1, **arguments)

    def multiply(patches: Pointer, first: Number, count: Number) -> Action:
        c, a = Matrix(result.pointer(), outputs, 1, width), Matrix(patches, 1, job.groups * job.terms, job.terms)
        b = Matrix(dy.pointer() + first * outputs, outputs, 1, width)
        return gemm(c, a, b, job.terms, width, count, beta=below(0, first), batch=job.groups)

    return job.by_cudnn(result, dy, True) if job.suits_cudnn else job.with_patches(multiply)
