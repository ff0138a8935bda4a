import floors
import pytest

NETWORKS = {
    "28x28: conv 32@5x5, 64@3x3": ((1, 28, 28), (32, 5), (64, 3)),
    "3x45x37: conv 20@3x3, 50@5x5, 70@3x3": ((3, 45, 37), (20, 3), (50, 5), (70, 3)),
    "3x64x64: conv 64, 128, 256, 512@3x3": ((3, 64, 64), (64, 3), (128, 3), (256, 3), (512, 3)),
    "ResNet-20": "resnet20",
    "the published ResNet-20": "models/ResNet20_CIFAR10_DataAug.dnn",
}
SMALL, ODD, WIDE, RESNET, PUBLISHED = NETWORKS
PEERS = ["cntk", "torch", "jax"]


@pytest.fixture
def network(request, name):
    return f"{request.getfixturevalue('data_folder')}/{NETWORKS[name]}" if name == PUBLISHED else NETWORKS[name]


@pytest.mark.parametrize(
    ("name", "batch", "dtype"),
    [
        *((SMALL, batch, "float32") for batch in (1, 8, 64, 1024)),
        (SMALL, 64, "float64"),
        (ODD, 23, "float32"),
        (WIDE, 16, "float32"),
        (RESNET, 7, "float32"),
        (PUBLISHED, 64, "float32"),
    ],
)
def test_train_images(compare, network, name, batch, dtype):
    title = f"Train {name}, batch {batch}, momentum" + ", float64" * (dtype == "float64")
    target = 2 if (name, batch, dtype) == (SMALL, 64, "float32") else None
    peers = PEERS + ["torch compiled"] * (dtype == "float32" and batch > 8)
    cost = floors.convolutional(network, batch, 1, dtype)
    compare(title, peers, "images.train", network, batch, dtype, cost=cost, target=target)


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        *((SMALL, batch) for batch in (1, 16, 256, 1024)),
        *((ODD, 3), (ODD, 101), (WIDE, 1), (WIDE, 16), (RESNET, 7), (PUBLISHED, 1), (PUBLISHED, 64)),
    ],
)
def test_evaluate_images(compare, network, name, batch):
    target = 1.5 if (name, batch) == (SMALL, 1) else None
    is_compiled = (name, batch) in [(SMALL, 1), (SMALL, 256), (WIDE, 16), (PUBLISHED, 64)]
    peers = [*PEERS, "onnxruntime"] + ["onnxruntime alone"] * (batch == 1) + ["torch compiled"] * is_compiled
    cost = floors.convolutional(network, batch)
    compare(f"Evaluate {name}, batch {batch}", peers, "images.evaluate", network, batch, cost=cost, target=target)
