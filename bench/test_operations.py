import math

import floors
import pytest
from workloads.operations import ON_IMAGES, ON_VECTORS

SMALL = {**dict.fromkeys(ON_VECTORS, (16, 100)), **dict.fromkeys(ON_IMAGES, (1, 4, 16, 16))}
LARGE = {**dict.fromkeys(ON_VECTORS, (256, 3000)), **dict.fromkeys(ON_IMAGES, (16, 32, 56, 56))}
# One of each family is also timed small, where the cost of a call is most of the time.
ALSO_SMALL = ["tanh", "softmax", "reduce_l2", "top_k", "reflect pad", "max pooling", "convolution"]
CASES = [*LARGE.items(), *((case, SMALL[case]) for case in ALSO_SMALL)]
WITHOUT_GRADIENT = ["top_k", "normal", "argmax over channels"]
# Where PyTorch's compiler has several operations to fuse.
COMPOSED = ["pow", "log of 1 + exp", "select"]
TRAINERS = ["cntk", "torch", "jax"]


def peers_of(case, shape):
    last = ["torch last", "jax last"] * ("pooling" in case or "convolution" in case)
    return [*TRAINERS, *last] + ["torch compiled"] * (case in COMPOSED and shape == LARGE[case])


def cost_of(case, shape, passes):
    """Of reading the operand and writing the result, and as much again for their gradients."""
    size = math.prod(shape)
    shrinks = case.startswith(("reduce", "mean", "argmax", "top"))
    result = (
        size / shape[1] if shrinks else size / 4 if "pooling" in case else 4 * size if "transposed" in case else size
    )
    return floors.cost(
        passes * 18 * size * shape[1] * ("convolution" in case), passes * size * (case != "normal"), passes * result
    )


def title_of(case, shape):
    return f"{case} of {'x'.join(map(str, shape))}"


@pytest.mark.parametrize(("case", "shape"), CASES, ids=str)
def test_evaluate(compare, case, shape):
    peers = [*peers_of(case, shape), "onnxruntime"] + ["onnxruntime alone"] * (shape == SMALL[case])
    compare(title_of(case, shape), peers, "operations.evaluate", case, shape, cost=cost_of(case, shape, 1), rounds=5)


@pytest.mark.parametrize(("case", "shape"), [pair for pair in CASES if pair[0] not in WITHOUT_GRADIENT], ids=str)
def test_differentiate(compare, case, shape):
    title, cost = f"{title_of(case, shape)}, with gradient", cost_of(case, shape, 2)
    compare(title, peers_of(case, shape), "operations.differentiate", case, shape, cost=cost, rounds=5)


@pytest.mark.parametrize(("width", "batch"), [(64, 16), (384, 256)])
def test_train_residual(compare, width, batch):
    title = f"Train 3 residual blocks of {width} with layer normalization and dropout, batch {batch}"
    cost = floors.network([(width**2, batch)] * 3, batch * width, 0, first_needs_gradient=True)
    compare(title, [*TRAINERS, "torch compiled"], "operations.train_residual", width, batch, cost=cost)


@pytest.mark.parametrize("how", ["gather", "one_hot"])
def test_train_lookup(compare, how):
    title, cost = f"Train a 50,000 x 128 table by {how}, batch 512, SGD", floors.cost(updated=512 * 128)
    compare(title, TRAINERS, "operations.train_lookup", how, 50_000, 128, 512, cost=cost)


def test_train_nce(compare):
    compare("Train NCE over 50,000 classes of width 128, batch 128", ["cntk"], "operations.train_nce", 50_000, 128, 128)
