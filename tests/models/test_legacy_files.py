"""Old versions and rare nodes of the legacy format, against NumPy and the original."""

import numpy as np
import pytest
from legacy_writer import LegacyFile, pack, shape, text
from model_runs import assert_same, data_for, outputs_of
from numpy.lib.stride_tricks import sliding_window_view

import cntkpy as C

VERSIONS = range(1, 32)


def values(*sizes):
    return np.cos(np.arange(np.prod(sizes)) * 1.3 + len(sizes)).reshape(sizes)


def recurrent(version, dtype=np.float32):
    """With the names that nodes had at first."""
    file = LegacyFile(version, dtype)
    x = file.input("x", 3)
    mean = file.node("Mean", "mean", x, payload=b"\1" + file.matrix([0.1, 0.2, 0.3]))
    factor = file.node("InvStdDev", "factor", x, payload=b"\1" + file.matrix([2, 3, 4]))
    normal = file.node("PerDimMeanVarNormalization", "normal", x, mean, factor)
    both = file.node(
        "RowStack", "both", normal, file.delay("past", "h", 2, 0.1, "Delay"), payload=file.since(3, pack("i", 1))
    )
    h = file.node("Tanh", "h", file.times("product", file.parameter("W", values(5, 2)), both))
    dropped = file.node("Dropout", "dropped", h, payload=file.since(16, pack("QQ", 5, 0)))
    ranges = (
        file.since(22, pack("i", 1)) + pack("qq", 1, 1) + file.since(3, pack("i", 1)) + file.since(27, pack("i", 1))
    )
    row = file.node("RowSlice", "row", dropped, payload=ranges)
    scaled = file.node("Scale", "scaled", file.parameter("half", [0.5], 0), row)
    axes = file.since(27, pack("i", 1)) + pack("i", 1) + text("Sum") + file.since(24, b"\1")
    file.node("Plus", "Z", scaled, file.node("ReduceElements", "total", h, payload=axes))
    return file.bytes("Z")


def recurrent_reference(steps):
    h, found = np.full(2, 0.1), []
    for x in (steps - [0.1, 0.2, 0.3]) * [2, 3, 4]:
        h = np.tanh(np.concatenate([x, h]) @ values(5, 2))
        found.append([0.5 * h[1] + h.sum()])
    return found


def convolutional(version):
    file = LegacyFile(version)
    weights = file.parameter("W", values(3, 2, 2, 3).reshape(12, 3))
    y = file.convolution("y", weights, file.input("x", 2, 5, 6), (2, 2, 3), 3)
    spread = (1 / np.sqrt([0.5, 1, 2]) if version < 13 else [0.501, 1.001, 2.001], 0)
    given = {"scale": (values(3), 1), "bias": ([1, 2, 3], 1), "mean": ([0.5, 0, -1], 0), "variance": spread}
    inputs = [file.parameter(name, np.reshape(value, (1, 3)), rate) for name, (value, rate) in given.items()]
    inputs += [file.parameter("count", [7], 0)] if version >= 19 else []
    normal = file.batch_normalization("normal", y, *inputs, epsilon=0.001)
    if version % 2 or version < 5:
        pooled = file.node("MaxPooling", "pooled", normal, payload=pack("IIQQQ", 2, 1, 2, 2, 2))
    else:
        pooled = file.node("Pooling", "pooled", normal, payload=file.windows((1, 2, 2), 1, (1, 2, 2), kind=1))
    return file.bytes(file.times("z", file.parameter("V", values(12, 4)), pooled))


def convolutional_reference(images):
    y = np.einsum("tcijhw,mchw->tmij", sliding_window_view(images, (2, 3), (2, 3)), values(3, 2, 2, 3))
    scale, bias, mean, variance = np.reshape([values(3), [1, 2, 3], [0.5, 0, -1], [0.5, 1, 2]], (4, 3, 1, 1))
    normal = (y - mean) / np.sqrt(variance + 0.002) * scale + bias
    return normal.reshape(-1, 3, 2, 2, 2, 2).max((3, 5)).reshape(-1, 12) @ values(12, 4)


def check(data, reference, tolerance=1e-4):
    model = C.load_model(data)
    [x], output = model.arguments, next(x for x in model.outputs if x.name.lower() == "z")
    for found, steps in zip(model.eval(data_for(x), output), data_for(x), strict=True):
        np.testing.assert_allclose(found, reference(steps), rtol=tolerance, atol=tolerance)
    return model


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version(version):
    model = check(recurrent(version), recurrent_reference)
    assert [(x.name, x.shape) for x in model.parameters] == [("W", (5, 2))]
    model = check(convolutional(version), convolutional_reference)
    assert model.V.shape == (3, 2, 2, 4)


def test_the_original_reads_each_version_alike(original, tmp_path):
    files = {
        f"{build.__name__}{number}.ours": build(number) for build in (recurrent, convolutional) for number in VERSIONS
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    for name, outputs in original(tmp_path).items():
        print(name)
        assert_same(outputs, outputs_of(C.load_model(files[name])))


@pytest.mark.parametrize(("version", "dtype"), [(2, np.float64), (6, np.float64), (31, np.float64), (31, np.float16)])
def test_other_precisions(version, dtype):
    model = check(recurrent(version, dtype), recurrent_reference, 5e-3 if dtype is np.float16 else 1e-12)
    assert model.W.dtype == (np.float32 if dtype is np.float16 else dtype)


def test_images_with_their_channels_last():
    file = LegacyFile(1)
    x = file.node("InputValue", "x", payload=pack("5Q", 60, 0, 6, 5, 2))  # width, height, channels
    y = file.convolution("y", file.parameter("W", values(12, 3)), x, (2, 2, 3), 3, layout=0)
    file.node("AveragePooling", "z", y, payload=pack("IIQQQ", 2, 0, 2, 2, 2))

    def reference(images):
        y = np.einsum(
            "tijchw,chwm->tijm", sliding_window_view(images, (2, 3), (1, 2)), values(12, 3).reshape(2, 2, 3, 3)
        )
        return y.reshape(-1, 2, 2, 2, 2, 3).mean((2, 4))

    check(file.bytes(), reference)


@pytest.mark.parametrize(
    ("operation", "weights", "payload", "reference"),
    [
        ("TransposeTimes", values(2, 4), pack("Qi", 1, -1), lambda x, w: x @ w.T),
        ("DiagTimes", values(1, 4), b"", lambda x, w: x * w),
        ("LookupTable", values(2, 3), b"", lambda x, w: (x.reshape(-1, 2, 2) @ w).reshape(-1, 6)),
        ("ColumnElementTimes", values(4), b"", lambda x, w: x * w),
        ("Times", np.array(3.0), pack("Qi", 1, -1), lambda x, w: x * w),
        ("SumColumnElements", None, b"", lambda x, w: x.sum(1, keepdims=True)),
        ("LegacyReshape", None, pack("Q", 4) + shape(2, 1, 2), lambda x, w: x.reshape(-1, 2, 1, 2)),
        ("Reshape", None, pack("ii", 0, 0) + shape(2, 0), lambda x, w: x.reshape(-1, 2, 2)),
    ],
)
def test_rare_nodes(operation, weights, payload, reference):
    file = LegacyFile(14)
    if weights is not None:
        file.node(
            "LearnableParameter", "w", payload=pack("f", 1) + shape(*weights.shape) + file.matrix(weights.ravel())
        )
    file.node(operation, "z", *file.nodes, file.input("x", 4), payload=payload)
    check(file.bytes(), lambda x: reference(x, weights))


@pytest.mark.parametrize("code", ["IQ", "QQ"])
def test_version_16_has_seeds_of_either_size(code):
    file = LegacyFile(16)
    file.node("Dropout", "a", file.input("x", 2, operation="SparseInputValue"), payload=pack(code, 5, 9))
    model = C.load_model(file.bytes())
    assert model.arguments[0].is_sparse
    assert model.find_by_name("a").attributes == {"dropoutRate": 0, "rngSeed": 5, "rngOffset": 9}


def test_a_learning_rate_multiplier_survives_saving(tmp_path):
    file = LegacyFile(10)
    file.times("z", file.parameter("W", values(2, 2), 0.25), file.input("x", 2))
    C.load_model(file.bytes()).save(tmp_path / "model")
    assert C.load_model(tmp_path / "model").W.learning_rate_multiplier == 0.25


@pytest.mark.parametrize(
    ("version", "node", "complaint"),
    [
        (32, ("Tanh", "a", "x"), "version 32"),
        (31, ("CRF", "a", "x"), "node 'a' is of the type 'CRF', which is not supported"),
        (31, ("Tanh", "a", "a"), "'a' depends on itself"),
        (31, ("Tanh", "a", "b"), "no node 'b'"),
        (31, ("Plus", "a", "x"), r"node 'a' \(Plus\)"),
    ],
)
def test_what_is_wrong_is_named(version, node, complaint):
    file = LegacyFile(version)
    file.input("x", 2)
    file.node(*node)
    with pytest.raises(ValueError, match=complaint):
        C.load_model(file.bytes())


def test_groups_follow_from_the_shapes():
    file, weights = LegacyFile(31), values(6, 2, 2, 3)
    payload = file.windows((2, 2, 3), 6, (1, 1, 1)) + b"\0" + shape(1, 1, 1)
    operands = file.parameter("W", weights), file.input("x", 4, 3, 5)
    name = file.node("Convolution", "__v2libuid__Convolution7__v2libname__z", *operands, payload=payload)

    def reference(images):
        patches = sliding_window_view(images, (2, 3), (2, 3)).reshape(-1, 2, 2, 2, 3, 2, 3)
        return np.einsum("tgcijhw,gmchw->tgmij", patches, weights.reshape(2, 3, 2, 2, 3)).reshape(-1, 6, 2, 3)

    check(file.bytes(name), reference)
