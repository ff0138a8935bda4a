import pytest

NETWORKS = {
    "28x28: conv 32@5x5, pool, conv 64@3x3, pool, dense": ((1, 28, 28), (32, 5), (64, 3)),
    "3x45x37: conv 20@3x3, 50@5x5, 70@3x3, each pooled, dense": ((3, 45, 37), (20, 3), (50, 5), (70, 3)),
    "3x64x64: conv 64, 128, 256, 512@3x3, each pooled, dense": ((3, 64, 64), (64, 3), (128, 3), (256, 3), (512, 3)),
    "ResNet-20": "resnet20",
}
SMALL, ODD, WIDE, RESNET = NETWORKS


def workload(peer, function, *arguments):
    if peer in ("cntkpy", "cntk"):
        return peer, f"images.{function}", peer, *arguments
    return peer, f"images_{peer}.{function}", *arguments


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch"])
@pytest.mark.parametrize(("name", "batch"), [(SMALL, 64), (SMALL, 1), (ODD, 23), (WIDE, 16), (RESNET, 64)])
def test_train_images(measure, peer, name, batch):
    measure(f"Train {name}, batch {batch}, momentum", *workload(peer, "train", NETWORKS[name], batch))


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch", "onnxruntime"])
@pytest.mark.parametrize(("name", "batch"), [(SMALL, 1), (SMALL, 256), (ODD, 3), (WIDE, 1), (RESNET, 1), (RESNET, 64)])
def test_evaluate_images(measure, peer, name, batch):
    measure(f"Evaluate {name}, batch {batch}", *workload(peer, "evaluate", NETWORKS[name], batch))
