import pytest

PEERS = ["cntkpy", "cntk", "torch"]
MATRICES = [(16, 100), (256, 3000)]
IMAGES = [(1, 4, 16, 16), (16, 32, 56, 56)]


@pytest.fixture
def operation(measure):
    def run(title, peer, function, *arguments):
        if peer == "torch":
            return measure(title, peer, f"operations_torch.{function}", *arguments)
        return measure(title, peer, f"operations.{function}", peer, *arguments)

    return run


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(
    ("case", "shape"),
    [
        *(
            (case, shape)
            for case in ("top_k", "layer normalization", "selu", "sin", "pow", "reduce_l2", "normal")
            for shape in MATRICES
        ),
        *((case, shape) for case in ("argmax", "softmax", "reflect pad", "depth_to_space") for shape in IMAGES),
    ],
    ids=str,
)
def test_evaluate(operation, peer, case, shape):
    operation(f"Evaluate {case} of {' x '.join(map(str, shape))}", peer, "evaluate", case, shape)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(("width", "batch"), [(64, 16), (384, 256)])
def test_train_residual(operation, peer, width, batch):
    title = f"Train 3 residual blocks of {width} with layer normalization and dropout, batch {batch}"
    operation(title, peer, "train_residual", width, batch)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("how", ["gather", "one_hot"])
def test_train_lookup(operation, peer, how):
    operation(f"Train a 50,000 x 128 table by {how}, batch 512, SGD", peer, "train_lookup", how, 50_000, 128, 512)


@pytest.mark.parametrize("peer", PEERS[:2])
def test_train_nce(operation, peer):
    operation("Train NCE over 50,000 classes of width 128, batch 128", peer, "train_nce", 50_000, 128, 128)
