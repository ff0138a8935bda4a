"""Small ONNX models, written in ONNX's text syntax."""

import numpy as np
from onnx import numpy_helper, parser


def graph(inputs, nodes, opset=20, outputs="y", **weights):
    """`weights` are shapes, to be filled with random numbers, or arrays."""
    rng = np.random.default_rng(1)
    declared = ", ".join(f"float {name}" for name in outputs.split())
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g ({inputs}) => ({declared}) {{{nodes}}}')
    for value in model.graph.output:
        value.ClearField("type")
    for name, given in weights.items():
        array = rng.normal(size=given).astype(np.float32) * 0.5 if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def floats(*values):
    return np.array(values, np.float32)


IMAGE, ROWS, STEPS = "float[N,4,7,6] x", "float[N,3,4] x", "float[T,N,3] x"
ONE = np.float32(1)


def image(nodes, opset=20, **weights):
    return graph(IMAGE, nodes, opset, **weights)


def rows(nodes, opset=20, **weights):
    return graph(ROWS, nodes, opset, **weights)


def recurrent(operator, attributes="", directions=1, operands="B", inputs=STEPS, **more):
    gates, outputs = {"LSTM": (4, "y h c"), "GRU": (3, "y h"), "RNN": (1, "y h")}[operator]
    direction = ', direction="bidirectional"' * (directions == 2)
    node = f"{outputs.replace(' ', ', ')} = {operator}<hidden_size=2{direction}{attributes}>(x, W, R, {operands})"
    shapes = {"W": (directions, 2 * gates, 3), "R": (directions, 2 * gates, 2), "B": (directions, 4 * gates)}
    return graph(inputs, node, outputs=outputs, **shapes, **more)


UNARY = [
    *("Abs", "Acos", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Cos"),
    *("Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Log", "Mish", "Neg", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid"),
    *("Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Tan", "Tanh", "ThresholdedRelu"),
]
WITHIN_0_AND_1 = {"Acos", "Asin", "Atanh", "Log", "Sqrt"}
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

GRAPHS = {
    **{name: rows(f"s = {'Sigmoid' if name in WITHIN_0_AND_1 else 'Neg'}(x) y = {name}(s)") for name in UNARY},
    **{name: rows(f"y = {name}(x, w)", w=(3, 1)) for name in ("Add", "Sub", "Mul", "Div", "PRelu")},
    **{name: rows(f"n = Neg(x) y = {name}(x, w, n)", w=(4,)) for name in ("Max", "Min", "Sum")},
    **{f"Reduce{name}": rows(f"y = Reduce{name}<keepdims=0>(x, a)", a=[-1]) for name in REDUCTIONS},
    "reduce over the batch": rows("m = ReduceMean<axes=[0, 2]>(x) y = Sub(x, m)", 11),
    "halves": rows("t = Mul(x, w) f = Floor(t) h = Div(f, two) y = Round(h)", w=ONE * 5, two=ONE * 2),
    "logic": rows("a = Less(x, w) b = Greater(x, v) c = Xor(a, b) d = Not(c) y = Where(d, x, w)", w=(4,), v=(3, 1)),
    "integers": rows(
        "s = Mul(x, w) i = Cast<to=7>(s) q = Div(i, k) m = Mod(i, k) j = Add(q, m) y = Cast<to=1>(j)", w=ONE * 60, k=-7
    ),
    "clip": rows("y = Clip(x, , high)", high=ONE),
    "old clip": rows("y = Clip<min=-0.5, max=0.25>(x)", 9),
    "softmax": rows("s = Softmax<axis=1>(x) l = LogSoftmax(x) h = Hardmax<axis=1>(x) y = Sum(s, l, h)"),
    "old softmax": rows("y = Softmax(x)", 11),
    "arg max": rows("f = Floor(x) a = ArgMax<axis=2, select_last_index=1>(f) b = ArgMin<axis=1>(f) y = Add(a, b)"),
    "top k": rows("y, i = TopK<axis=1, largest=0>(x, k)", outputs="y i", k=[2]),
    "gemm": rows("f = Flatten(x) y = Gemm<transB=1, alpha=2.0, beta=0.5>(f, w, b)", w=(5, 12), b=(5,)),
    "matmul": rows("a = MatMul(x, w) b = MatMul(v, a) y = MatMul(b, u)", w=(4, 2), v=(5, 3), u=(2,)),
    "batched matmul": image("t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)"),
    "computed shape": image(
        "s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, axes) c = Concat<axis=0>(u, rest) y = Reshape(x, c)",
        zero=0,
        axes=[0],
        rest=[2, -1],
    ),
    "fixed batch": graph("float[1,3,4] x", "r = Reshape(x, s) y = MatMul(r, w)", s=[1, 12], w=(12, 2)),
    "moves between samples": rows("t = Transpose<perm=[1, 0, 2]>(x) y = Reshape(t, s)", s=[-1, 2]),
    "slice": image("y = Slice(x, b, e, a, s)", b=[-1, 1], e=[-99, 99], a=[2, -1], s=[-2, 3]),
    "old slice": image("s = Slice<starts=[1], ends=[2], axes=[1]>(x) y = Squeeze<axes=[1]>(s)", 9),
    "split": image("y, z = Split<axis=2, num_outputs=2>(x)", outputs="y z"),
    "gather": image("y = Gather<axis=2>(x, i)", i=[[0, -1], [3, 3]]),
    "embedding": graph("int64[N,T] x", "e = Gather(w, x) y = ReduceMean<keepdims=0>(e, a)", w=(3, 5), a=[1]),
    "one hot": graph("int64[N,2] x", "y = OneHot<axis=1>(x, d, v)", d=3, v=floats(-1, 5)),
    "expand and tile": rows("u = Unsqueeze(x, a) e = Expand(u, s) y = Tile(e, t)", a=[2], s=[2, 1], t=[1, 2, 1, 3]),
    **{
        f"pad {mode}": image(f'y = Pad<mode="{mode}">(x, p, v)', p=[0, 0, 2, 1, 0, 0, 0, 3], v=ONE)
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "depth": image('s = DepthToSpace<blocksize=2, mode="CRD">(x) y = SpaceToDepth<blocksize=2>(s)'),
    "conv": image("y = Conv<pads=[0, 2, 1, 0], strides=[2, 1], dilations=[1, 2]>(x, w, b)", w=(3, 4, 3, 2), b=(3,)),
    "depthwise conv": image('y = Conv<group=4, auto_pad="SAME_LOWER", strides=[2, 2]>(x, w)', w=(8, 1, 2, 3)),
    "centred conv": image("y = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w)", w=(3, 4, 3, 3)),
    "free transpose": graph(
        "float[N,2,H,W] x", "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)", w=(2, 3, 4, 4)
    ),
    "conv 1d": graph("float[N,1,L] x", "y = Conv<pads=[1, 1]>(x, w)", w=(2, 1, 3)),
    "conv 3d": graph("float[N,2,4,4,4] x", 'y = Conv<auto_pad="SAME_UPPER">(x, w)', w=(1, 2, 2, 2, 2)),
    "free image": graph("float[N,2,H,W] x", "c = Conv<strides=[2, 2]>(x, w) y = GlobalAveragePool(c)", w=(3, 2, 2, 2)),
    "conv transpose": image(
        "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]>(x, w, b)", w=(4, 3, 3, 3), b=(3,)
    ),
    "grouped transpose": image(
        'y = ConvTranspose<group=2, strides=[2, 2], auto_pad="SAME_UPPER">(x, w)', w=(4, 3, 3, 4)
    ),
    "transpose to a shape": image("y = ConvTranspose<strides=[2, 2], output_shape=[14, 12]>(x, w)", w=(4, 1, 3, 3)),
    "max pool": image("y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 0, 1], ceil_mode=1>(x)"),
    **{
        f"average pool {counts}{ceiling}": image(
            "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], "
            f"count_include_pad={counts}, ceil_mode={ceiling}>(x)"
        )
        for counts in (0, 1)
        for ceiling in (0, 1)
    },
    "batch normalization": image("y = BatchNormalization(x, s, b, m, v)", s=(4,), b=(4,), m=(4,), v=floats(1, 2, 3, 4)),
    "instance normalization": image("y = InstanceNormalization(x, s, b)", s=(4,), b=(4,)),
    "group normalization": image("y = GroupNormalization<num_groups=2>(x, s, b)", 21, s=(4,), b=(4,)),
    "layer normalization": rows("y = LayerNormalization<axis=1>(x, s, b)", s=(3, 4), b=(3, 4)),
    "lrn": image("y = LRN<size=3, alpha=0.5>(x)"),
    "dropout": rows("y = Dropout(x, r)", r=ONE / 2),
    "resize": image("y = Resize(x, , s)", s=floats(1, 1, 2, 1.5)),
    "linear resize": image('y = Resize<mode="linear">(x, , s)', s=floats(1, 1, 0.6, 2)),
    "upsample": image("y = Upsample(x, s)", 9, s=floats(1, 1, 2, 3)),
    **{f"{name} {count}": recurrent(name, directions=count) for name in ("LSTM", "GRU", "RNN") for count in (1, 2)},
    "peepholes": recurrent("LSTM", ', direction="reverse"', operands="B, , , , P", P=(1, 6)),
    "initial states": recurrent("LSTM", "", 2, "B, , a, b", f"{STEPS}, float[2,N,2] a, float[2,N,2] b"),
    "reset last": recurrent("GRU", ", linear_before_reset=1"),
    "activations": recurrent(
        "LSTM", ', activations=["HardSigmoid", "Relu", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]'
    ),
    "lengths": recurrent("GRU", "", 2, "B, n", f"{STEPS}, int32[N] n"),
    "fixed steps": recurrent("LSTM", directions=2, inputs="float[5,N,3] x"),
    "all fixed": recurrent("RNN", inputs="float[5,1,3] x"),
    "last step": graph(
        "float[N,T,3] x",
        "l = Gather<axis=1>(x, i) s = Softmax<axis=1>(x) y = MatMul(l, w) z = Neg(s)",
        outputs="y z",
        i=-1,
        w=(3, 2),
    ),
    "self attention": graph("float[N,T,3] x", "t = Transpose<perm=[0, 2, 1]>(x) a = MatMul(x, t) y = MatMul(a, x)"),
    "scan": graph(
        f"{STEPS}, float[N,3] s",
        """z, y = Scan<num_scan_inputs=1, body=b(float[N,3] h, float[N,3] i) => (float[N,3] n, float[N,3] o) {
            p = MatMul(h, w) q = Add(p, i) n = Tanh(q) o = Neg(q)}>(s, x)""",
        outputs="y z",
        w=(3, 3),
    ),
}
