"""GPU 0, beside PyTorch at the same precision. The targets are for an H100. Without a GPU, all of these are skipped."""

import pytest
from test_images import NETWORKS, RESNET, SMALL, WIDE
from workloads.gpu import IS_STAND_IN, REPEATS

import cntkpy as C

pytestmark = pytest.mark.skipif(len(C.all_devices()) < 2 and not IS_STAND_IN, reason="there is no GPU")

LAYER, BIAS = (2, 4, 8, 8) if IS_STAND_IN else (32, 64, 256, 256), (4, 1, 1) if IS_STAND_IN else (64, 1, 1)


def sized(*sizes):
    return [min(size, 8) if IS_STAND_IN else size for size in sizes]


def text(sizes, separator="x"):
    return separator.join(map(str, sizes))


@pytest.fixture
def race(compare):
    def run(title, workload, *arguments, peers=("torch",), is_tf32=False, target=None):
        compare(f"GPU, {REPEATS} times: {title}", peers, "gpu.repeated", is_tf32, workload, *arguments, target=target)

    return run


@pytest.mark.parametrize("precision", ["float32", "TF32", "float64"])
@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (11000, 10000, 12000)], ids=text)
def test_product(race, shape, precision):
    shape, dtype = sized(*shape), precision.replace("TF", "float")
    race(
        f"Product {text(shape)}, {precision}", "matrices.product", *shape, dtype, is_tf32="TF" in precision, target=0.95
    )


@pytest.mark.parametrize(("name", "passes"), [("addition", 2), ("bias_gradient", 1)])
def test_bandwidth(race, figure, name, passes):
    title, workload = f"{name.replace('_', ' ')} {text(LAYER)} and {text(BIAS)}", f"matrices.{name}"
    race(title, workload, LAYER, BIAS)
    # 1.25 is 80% of the copy's bandwidth.
    figure(
        f"GPU: {title}", "x a copy's time", "cntkpy", "gpu.time_over_copy", workload, passes, LAYER, BIAS, limit=1.25
    )


@pytest.mark.parametrize(
    ("sizes", "batch", "target"),
    [((2, 50, 50, 2), 25, 2), ((784, 512, 512, 10), 64, 2), ((784, 512, 512, 10), 8192, None)],
    ids=str,
)
def test_train_dense(race, sizes, batch, target):
    sizes, [batch] = sized(*sizes), sized(batch)
    title, peers = f"Train {text(sizes, '-')}, batch {batch}, momentum", ["torch", "torch compiled"]
    race(title, "networks.train_dense", sizes, "relu", batch, "float32", peers=peers, target=target)


def test_train_peephole(race):
    *form, batch = sized(80, 256, 128, 132, 16)
    title = f"Train peephole LSTM {text(form, '-')}, {batch} sequences, SGD"
    race(title, "networks.train_peephole", *form, batch, target=2)


def test_train_tagger(race):
    width, batch = sized(300, 16)
    title, peers = f"Train LSTM {width} tagger, {batch} sequences, Adam", ["torch", "torch packed"]
    race(title, "networks.train_tagger", "LSTM", width, 1, 1, batch, "float32", peers=peers)


@pytest.mark.parametrize("precision", ["float32", "TF32"])
@pytest.mark.parametrize(("name", "batch"), [(SMALL, 64), (RESNET, 128), (WIDE, 128)])
def test_train_images(race, name, batch, precision):
    if IS_STAND_IN:
        pytest.skip("too large for the stand-in")
    title = f"Train {name}, batch {batch}, momentum, {precision}"
    race(title, "images.train", NETWORKS[name], batch, is_tf32=precision == "TF32")
