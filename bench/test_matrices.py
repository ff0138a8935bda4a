import math

import floors
import pytest

PEERS = ["numpy", "torch", "jax"]
SHAPES = [(11, 10, 12), (110, 100, 120), (1100, 1000, 1200)]
PRODUCT_TARGETS = {SHAPES[0]: 1.5, SHAPES[1]: 1.5, SHAPES[2]: 0.95, (3000, 3000, 3000): 0.95}


def huge(*shapes):
    return [pytest.param(shape, marks=pytest.mark.huge) for shape in shapes]


def text(shape):
    return "x".join(map(str, shape))


@pytest.mark.parametrize(
    "shape",
    [*PRODUCT_TARGETS, (1, 300, 1216), (16, 300, 1216), (1000, 1000, 1), (333, 777, 55), (500, 500, 500)],
    ids=text,
)
def test_product(compare, shape):
    cost, target = floors.product(*shape), PRODUCT_TARGETS.get(shape)
    compare(
        f"Matrix product {text(shape)}", [*PEERS, "numpy dot"], "matrices.product", *shape, cost=cost, target=target
    )


@pytest.mark.parametrize("shape", SHAPES[1:], ids=text)
def test_product_float64(compare, shape):
    cost = floors.product(*shape, "float64")
    compare(f"Matrix product {text(shape)}, float64", PEERS, "matrices.product", *shape, "float64", cost=cost)


@pytest.mark.parametrize("shape", [*SHAPES, *huge((4096, 4096, 4096), (11000, 10000, 12000))], ids=text)
def test_weighted_add(compare, shape):
    cost = floors.product(*shape, accumulates=True)
    compare(f"Weighted multiply-add {text(shape)}", PEERS, "matrices.weighted_add", *shape, cost=cost)


@pytest.mark.parametrize("shape", [*SHAPES, *huge((11000, 10000, 1200))], ids=text)
def test_product_plus_sigmoid(compare, shape):
    cost = floors.product(*shape, accumulates=True)
    compare(f"sigmoid(a @ b + d) {text(shape)}", PEERS, "matrices.product_plus_sigmoid", *shape, cost=cost)


def test_scaled_accumulation(compare):
    shape = 1024, 4096, 1024
    cost = floors.product(*shape, accumulates=True)
    compare(f"c += (a * x) @ (b * y) {text(shape)}", PEERS, "matrices.scaled_accumulation", *shape, cost=cost)


def test_sparse_product(compare):
    title, cost = "Dense times sparse 256x5000x1000, 20 a column", floors.cost(2 * 256 * 20_000, 256 * 5000, 256 * 1000)
    compare(title, PEERS[:2], "matrices.sparse_product", 256, 5000, 1000, 20, cost=cost)


@pytest.mark.parametrize(
    ("shape", "bias", "target"),
    [
        ((256, 512), (256, 512), 1.2),
        ((2, 3), (1, 3), None),
        ((32, 128, 28, 28), (128, 1, 1), 1),
        ((32, 64, 256, 256), (64, 1, 1), 1),
    ],
    ids=str,
)
def test_addition(compare, shape, bias, target):
    cost = floors.cost(math.prod(shape), math.prod(shape) + math.prod(bias), math.prod(shape))
    compare(
        f"TensorView add {text(shape)} and {text(bias)}",
        PEERS,
        "matrices.addition",
        shape,
        bias,
        cost=cost,
        target=target,
    )


@pytest.mark.parametrize(
    ("shape", "bias", "target"), [((1024, 2048), (2048,), 1.5), ((32, 64, 256, 256), (64, 1, 1), 1)], ids=str
)
def test_bias_gradient(compare, shape, bias, target):
    title, cost = f"Bias gradient {text(shape)} into {text(bias)}", floors.cost(math.prod(shape), math.prod(shape))
    compare(title, PEERS, "matrices.bias_gradient", shape, bias, cost=cost, target=target)
