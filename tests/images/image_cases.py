"""Cases that run on cntkpy and on CNTK 2.7 alike. Run on the latter, this file writes recorded_images.json."""

import json
import sys
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("recorded_images.json")


def numbers(shape, phase=0.0):
    return np.sin(np.arange(np.prod(shape)) * 1.7 + phase).reshape(shape).astype(np.float32)


def convolved(kernel, operation="convolution", **settings):
    return lambda C, x: getattr(C, operation)(C.parameter(init=numbers(kernel, 1)), x, **settings)


def transposed(kernel, **settings):
    return convolved(kernel, "convolution_transpose", **settings)


def pooled(kind, *arguments, **settings):
    return lambda C, x: C.pooling(x, kind, *arguments, **settings)


def layer(name, *arguments, **settings):
    def build(C, x):
        seeded = {"init": C.glorot_uniform(seed=3), "init_bias": 0.5} if "Convolution" in name else {}
        return getattr(C.layers, name)(*arguments, **settings, **seeded)(x)

    return build


def regions(C, x):
    corners = [[0, 0, 16, 12], [3, 5, 9, 7], [1, 1, 1, 1], [12, 9, 30, 30], [40, 2, 50, 8]]
    each = C.reduce_sum(C.stop_gradient(x)) * 0 + np.array(corners, np.float32)
    return C.roipooling(x, C.stop_gradient(each), C.MAX_POOLING, (2, 3), 0.5)


def cropped(size, stride, pad):
    def build(C, x):
        small = C.pooling(x, C.AVG_POOLING, (3, 2), (stride, stride), [pad])
        weights = C.parameter((2, 2, size, size), C.bilinear(size, size))
        return C.crop_automatic(C.convolution_transpose(weights, small, (stride, stride), auto_padding=[False]), x)

    return build


SAME = [False, True, True]
CASES = {
    "unpadded": ((3, 6, 7), convolved((4, 3, 3, 2), auto_padding=[False])),
    "padded": ((3, 6, 7), convolved((4, 3, 3, 4), auto_padding=SAME)),
    "padded on the left": ((2, 6, 8), convolved((3, 2, 3, 3), strides=(1, 2, 3), auto_padding=SAME)),
    "stride beyond the window": ((2, 8, 8), convolved((3, 2, 1, 1), strides=(1, 4, 2), auto_padding=SAME)),
    "padded one way": ((2, 5, 6), convolved((3, 2, 3, 3), strides=2, auto_padding=[False, False, True])),
    "along the first axis": ((1, 5, 4, 4), convolved((1, 1, 3, 2, 2))),
    "strided channels": ((3, 5, 5), convolved((2, 3, 3, 3), strides=(3, 2, 2))),
    "one filter": ((2, 5), convolved((2, 3), auto_padding=[False, True])),
    "three axes": ((2, 4, 5, 6), convolved((3, 2, 2, 3, 3), strides=(1, 1, 2, 2), auto_padding=[*SAME, True])),
    "groups": ((4, 5, 5), convolved((6, 2, 3, 3), groups=2, auto_padding=SAME)),
    "depthwise": ((4, 5, 5), convolved((4, 1, 3, 3), groups=4, strides=(1, 2, 2), auto_padding=SAME)),
    "no channels": ((5, 6), convolved((3, 2, 3), strides=(2, 1), reduction_rank=0)),
    "transposed": ((3, 4, 5), transposed((3, 2, 3, 2), strides=(2, 3), auto_padding=[False])),
    "transposed, padded": ((3, 4, 5), transposed((3, 2, 4, 3), strides=2)),
    "transposed to a shape": (
        (3, 4, 3),
        transposed((3, 2, 3, 5), strides=(1, 2, 3), auto_padding=SAME, output_shape=(2, 8, 9)),
    ),
    "transposed, no channels": ((4, 3), transposed((2, 3, 3), strides=2, reduction_rank=0)),
    "maxima": ((2, 7, 6), pooled(0, (3, 2), (2, 2))),
    "padded maxima": ((2, 6, 8), pooled(0, (3, 4), (2, 3), [True])),
    "maxima over channels": ((4, 3, 4), pooled(0, (2, 1, 2), (2, 1, 1))),
    "maxima over four axes": ((3, 3, 4, 4), pooled(0, (2, 2, 2, 2), (1, 1, 2, 2))),
    "padded means": ((2, 6, 7), pooled(1, (3, 4), (2, 1), [True])),
    "means with the padding": ((2, 6, 7), pooled(1, (3, 3), (2, 2), [True], include_pad=True)),
    "means past the edge": ((2, 6, 8), pooled(1, (3, 3), (2, 2), ceil_out_dim=True)),
    "regions": ((2, 7, 9), regions),
    "local response": ((6, 2, 3), lambda C, x: C.local_response_normalization(x, 2, 1.5, 0.7, 0.75)),
    "crop": ((2, 8, 8), cropped(8, 2, False)),
    "crop after padding": ((2, 9, 10), cropped(7, 3, True)),
    "Convolution1D": ((3, 7), layer("Convolution1D", 3, 4, strides=2, pad=True)),
    "Convolution2D": ((3, 6, 6), layer("Convolution2D", 3, 4, strides=2, pad=True)),
    "Convolution3D": ((4, 4, 5), layer("Convolution3D", 2, reduction_rank=0, pad=(True, False, True))),
    "ConvolutionTranspose2D": (
        (3, 3, 3),
        layer("ConvolutionTranspose2D", 4, 2, strides=2, pad=True, output_shape=(6, 6)),
    ),
    "GlobalAveragePooling": ((3, 4, 5), layer("GlobalAveragePooling")),
    "BatchNormalization": ((3, 4), layer("BatchNormalization")),
    "spatial BatchNormalization": ((3, 4, 2), layer("BatchNormalization", map_rank=1)),
}


def summary(array):
    """The shape, and a few sums with irregular weights."""
    flat = np.asarray(array, np.float64).ravel()
    return [*np.shape(array), *(round(float(flat @ np.cos(np.arange(flat.size) ** 2 * k)), 5) for k in (1, 2))]


def run_case(C, name):
    """Summaries of the result, and of the gradients of the input and the parameters."""
    shape, build = CASES[name]
    x = C.input_variable(shape, needs_gradient=True)
    y = build(C, x)
    state, values = y.forward({x: numbers((3, *shape)) ** 3}, y.outputs, set(y.outputs))
    wanted = [x, *sorted(y.parameters, key=lambda parameter: parameter.name)]
    gradients = y.backward(state, {y.output: numbers(values[y.output].shape, 2)}, set(wanted))
    return [summary(values[y.output]), *(summary(gradients[variable]) for variable in wanted)]


if __name__ == "__main__":
    import cntk

    lines = [json.dumps(name) + ": " + json.dumps(run_case(cntk, name)) for name in sys.argv[1:] or CASES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
