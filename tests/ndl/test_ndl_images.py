import tempfile

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cntkpy as C
from cntkpy.config import ConfigError, network_from_ndl

# Two images of 3 channels, 6 rows and 8 columns.
IMAGES = np.random.default_rng(0).normal(size=(2, 3, 6, 8))
layouts = pytest.mark.parametrize("layout", ["HWC", "cudnn"])


def run(script, layout="cudnn"):
    """The network, and y with its channels first. A saved copy must give the same."""
    image = "x = ImageInput(8, 6, 3, imageLayout=$layout$, tag=feature)\n"
    network = network_from_ndl(image + script, np.float64, layout=layout)
    data = [IMAGES.transpose(0, 2, 3, 1) if layout == "HWC" else IMAGES]
    [y] = network["y"].eval(data)
    with tempfile.TemporaryDirectory() as folder:
        network["y"].save(f"{folder}/model")
        np.testing.assert_allclose(C.load_model(f"{folder}/model").eval(data)[0], y, rtol=1e-12)
    return network, y.transpose(0, 3, 1, 2) if layout == "HWC" and y.ndim == 4 else y


def windows(height, width, strides, pads=((0, 0), (0, 0)), filling=0):
    padded = np.pad(IMAGES, ((0, 0), (0, 0), *pads), constant_values=filling)
    return sliding_window_view(padded, (height, width), (2, 3))[:, :, :: strides[0], :: strides[1]]


def convolved(filters, *placing):
    return np.einsum("ncyxij,mcij->nmyx", windows(*filters.shape[2:], *placing), filters)


@layouts
@pytest.mark.parametrize(("declared", "is_padded"), [("4, 45", False), ("0, 0", True), ("4, 0", True)])
def test_planar_convolution_with_a_bias(layout, declared, is_padded):
    network, y = run(
        f"""W = Parameter({declared}); b = ImageParameter(1, 1, 4, imageLayout=$layout$)
        y = Plus(Convolution(W, x, 5, 3, 4, 3, 1, zeroPadding={is_padded}, imageLayout=$layout$), b)""",
        layout,
    )
    weights = network["W"].value
    assert weights.shape == (45, 4)
    filters = (weights.T if layout == "HWC" else weights).reshape(4, 3, 3, 5)
    expected = convolved(filters, (1, 3), ((is_padded,) * 2, (2 * is_padded,) * 2))
    np.testing.assert_allclose(y, expected + network["b"].value.reshape(4, 1, 1), atol=1e-14)


@pytest.mark.parametrize(
    ("options", "strides", "pads"),
    [
        ("stride={1, 1, 3}, mapCount=4, autoPadding={true, true, false}", (1, 1), ((1, 1), (2, 2))),
        ("stride={two, 1, 3}, autoPadding=false, lowerPad={two, 1, 0}, upperPad={1, 0, 0}", (1, 2), ((1, 0), (2, 1))),
    ],
)
def test_general_convolution(options, strides, pads):
    network, y = run(f"two = 2; W = Parameter(4, 0); y = Convolve(W, x, {{5, 3, 3}}, {options})")
    np.testing.assert_allclose(y, convolved(network["W"].value.reshape(4, 3, 3, 5), strides, pads), atol=1e-14)


def test_convolution_without_sharing():
    network, y = run("""W = Parameter(48, 45)
        y = Convolution(W, x, {5, 3, 3}, mapCount=3, autoPadding=false, sharing={false, false, false})""")
    filters = network["W"].value.reshape(3, 4, 4, 3, 3, 5)
    np.testing.assert_allclose(y, np.einsum("ncyxij,myxcij->nmyx", windows(3, 5, (1, 1)), filters), atol=1e-14)


def test_transposed_convolution_is_the_adjoint():
    options = "{2, 2, 3}, mapCount=5, stride={2, 2, 3}, autoPadding=false"
    network, y = run(
        f"W = Parameter(5, 12); c = Convolution(W, x, {options}); y = Convolution(W, c, {options}, transpose=1)"
    )
    assert (y * IMAGES).sum() == pytest.approx((network["c"].eval([IMAGES])[0] ** 2).sum(), rel=1e-12)


@layouts
@pytest.mark.parametrize(("name", "fold"), [("MaxPooling", np.max), ("AveragePooling", np.mean)])
def test_planar_pooling(layout, name, fold):
    y = run(f"y = {name}(x, 3, 2, 2, 1, imageLayout=$layout$)", layout)[1]
    np.testing.assert_allclose(y, fold(windows(2, 3, (1, 2)), (4, 5)))


@pytest.mark.parametrize(("kind", "fold"), [('"max"', np.nanmax), ("Average", np.nanmean)])
def test_general_pooling(kind, fold):
    y = run(f"y = Pooling(x, {kind}, {{3, 3, 1}}, stride={{1, 1, 1}}, autoPadding={{true, true, false}})")[1]
    np.testing.assert_allclose(y, fold(windows(3, 3, (1, 1), ((1, 1), (1, 1)), np.nan), (4, 5)))


def test_unpooling():
    y = run("""p = MaxPooling(x, 2, 2, 2, 2, imageLayout=cudnn)
        y = MaxUnpooling(p, x, {2, 2, 1}, stride={2, 2, 1}, autoPadding=false)""")[1]
    maxima = windows(2, 2, (2, 2)).max((4, 5)).repeat(2, 2).repeat(2, 3)
    np.testing.assert_array_equal(y, np.where(maxima == IMAGES, IMAGES, 0))


@pytest.mark.parametrize("size", ["2, 1", "roiOutputShape={2, 1}"])
def test_pooling_of_regions(size):
    y = run(f"r = RowStack(Const(2), Const(1), Const(5), Const(3)); y = ROIPooling(x, r, {size}, featureScale=1)")[1]
    np.testing.assert_array_equal(y[:, 0, :, 0], IMAGES[:, :, 1:4, 2:6].reshape(2, 3, 3, 2, 2).max((2, 4)))


@pytest.mark.parametrize(("more", "top", "left"), [(", 3, 0", 0, 3), ("", 1, 2), (", x, x", 1, 2)])
def test_crop(more, top, left):
    y = run(f"like = MaxPooling(x, 5, 3, 1, 1, imageLayout=cudnn); y = Crop(x, like{more})")[1]
    np.testing.assert_array_equal(y, IMAGES[:, :, top : top + 4, left : left + 4])


@layouts
@pytest.mark.parametrize("declared", ["Parameter(2, 0)", "Parameter(2, 144)", "ImageParameter(2, 8, 6, 3)"])
def test_a_matrix_takes_a_whole_image(layout, declared):
    network, y = run(f"W = {declared}; y = Times(W, x)", layout)
    flat = (IMAGES.transpose(0, 2, 3, 1) if layout == "HWC" else IMAGES).reshape(2, 144)
    np.testing.assert_allclose(y, flat @ network["W"].value.reshape(144, 2))


NORMALISED = """
    gain = Parameter(0, 1, init=fixedValue, value=2); shift = Parameter(0, 1, init=fixedValue, value=1)
    m = Parameter(0, 1, init=fixedValue, learningRateMultiplier=0)
    v = Parameter(0, 1, init=fixedValue, learningRateMultiplier={})
    y = BatchNormalization(x, gain, shift, m, v, eval=false, spatial={}, epsilon=0.5, imageLayout=$layout$)
"""


@pytest.mark.parametrize(("layout", "is_spatial"), [("HWC", True), ("cudnn", True), ("cudnn", False)])
def test_batch_normalisation_uses_what_training_has_seen(layout, is_spatial):
    network = run(NORMALISED.format(0, is_spatial), layout)[0]
    data, y = [IMAGES.transpose(0, 2, 3, 1) if layout == "HWC" else IMAGES], network["y"]
    C.Trainer(y, C.reduce_sum(y), C.sgd(y.parameters, 1e-30)).train_minibatch(data)
    axes = 0 if not is_spatial else (0, 1, 2) if layout == "HWC" else (0, 2, 3)
    centred = data[0] - data[0].mean(axes, keepdims=True)
    np.testing.assert_allclose(
        y.eval(data)[0], 2 * centred / np.sqrt(data[0].var(axes, ddof=1, keepdims=True) + 0.5) + 1
    )


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        (NORMALISED.format(1, True), "v must be a Parameter with learningRateMultiplier=0"),
        ("y = MaxPooling(Input(9), 2, 2, 2, 2)", r"is \[9\], not an image"),
        ("y = Convolution(Parameter(4, 9), x, 3, 3, 4, 1, 1, imageLayout=cudnn)", r"is \[4 x 9\], not \[4 x 27\]"),
        ("y = Convolution(Parameter(4, 9), x, {3, 3, 3}, mapCount=4)", r"not \[4 x 27\]"),
        ("y = Pooling(x, median, {2, 2, 1})", "must be one of max, average"),
        ("y = MaxPooling(x, 2, 2, 0, 2)", "argument 4 must be a whole number from 1"),
        ("y = MaxPooling(x, 2, 2, 2, 2, imageLayout=WHC)", "imageLayout must be one of"),
    ],
)
def test_faults(script, complaint):
    with pytest.raises(ConfigError, match=complaint):
        run(script)
