import pytest

pytestmark = pytest.mark.parametrize("peer", ["cntkpy", "numpy", "torch"])
SHAPES = [(11, 10, 12), (110, 100, 120), (1100, 1000, 1200)]


def huge(*shapes):
    return [pytest.param(shape, marks=pytest.mark.huge) for shape in shapes]


def text(shape):
    return "x".join(map(str, shape))


@pytest.mark.parametrize(
    "shape", [*SHAPES, (1, 300, 1216), (16, 300, 1216), (1000, 1000, 1), (333, 777, 55), (500, 500, 500)], ids=text
)
def test_product(measure, peer, shape):
    measure(f"Product {text(shape)}", peer, "matrices.product", peer, *shape)


@pytest.mark.parametrize("shape", SHAPES[1:], ids=text)
def test_product_float64(measure, peer, shape):
    measure(f"Product {text(shape)}, float64", peer, "matrices.product", peer, *shape, "float64")


@pytest.mark.parametrize("shape", [*SHAPES, *huge((4096, 4096, 4096), (11000, 10000, 12000))], ids=text)
def test_weighted_add(measure, peer, shape):
    rounds = 3 if shape[0] > 10000 else 9
    measure(f"Weighted multiply-add {text(shape)}", peer, "matrices.weighted_add", peer, *shape, rounds=rounds)


@pytest.mark.parametrize("shape", [*SHAPES, (11000, 10000, 1200)], ids=text)
def test_product_plus_sigmoid(measure, peer, shape):
    measure(f"sigmoid(a @ b + d) {text(shape)}", peer, "matrices.product_plus_sigmoid", peer, *shape, rounds=5)


def test_scaled_accumulation(measure, peer):
    measure("c += (a * x) @ (b * y) 1024x4096x1024", peer, "matrices.scaled_accumulation", peer, 1024, 4096, 1024)


def test_sparse_product(measure, peer):
    measure("Dense times sparse 256x5000x1000, 20 a column", peer, "matrices.sparse_product", peer, 256, 5000, 1000, 20)


@pytest.mark.parametrize(
    ("shape", "bias"),
    [((256, 512), (256, 512)), ((2, 3), (1, 3)), ((32, 128, 28, 28), (128, 1, 1)), ((32, 64, 256, 256), (64, 1, 1))],
    ids=text,
)
def test_addition(measure, peer, shape, bias):
    measure(f"Add {text(shape)} and {text(bias)}", peer, "matrices.addition", peer, shape, bias)


@pytest.mark.parametrize(("shape", "bias"), [((1024, 2048), (2048,)), ((32, 64, 256, 256), (64, 1, 1))], ids=text)
def test_bias_gradient(measure, peer, shape, bias):
    measure(f"Bias gradient {text(shape)} into {text(bias)}", peer, "matrices.bias_gradient", peer, shape, bias)
