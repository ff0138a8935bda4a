import pytest

TRAINERS = ["cntkpy", "cntk", "torch", "jax"]


def dashed(sizes):
    return "-".join(map(str, sizes))


@pytest.fixture
def network(measure):
    def run(title, peer, function, *arguments):
        if peer in ("cntkpy", "cntk"):
            return measure(title, peer, f"networks.{function}", peer, *arguments)
        return measure(title, peer, f"networks_{peer}.{function}", *arguments)

    return run


@pytest.mark.parametrize("peer", TRAINERS)
@pytest.mark.parametrize(
    ("sizes", "activation", "batch", "dtype"),
    [
        ((2, 50, 50, 2), "sigmoid", 25, "float32"),
        *(((784, 512, 512, 10), "relu", batch, "float32") for batch in (1, 64, 1024)),
        ((784, 512, 512, 10), "relu", 64, "float64"),
        ((333, 777, 55, 7), "sigmoid", 37, "float32"),
    ],
    ids=str,
)
def test_train_dense(network, peer, sizes, activation, batch, dtype):
    title = f"Train {dashed(sizes)} {activation}, batch {batch}, momentum" + ", float64" * (dtype == "float64")
    network(title, peer, "train_dense", sizes, activation, batch, dtype)


@pytest.mark.parametrize("peer", TRAINERS)
def test_train_sparse(network, peer):
    network("Train 200,000 sparse (40 a sample)-64-20, batch 128, SGD", peer, "train_sparse", 200_000, 40, 64, 20, 128)


@pytest.mark.parametrize("peer", [*TRAINERS, "torch packed"])
@pytest.mark.parametrize(
    "form",
    [("LSTM", 300, 1, 1, 16), ("LSTM", 300, 1, 1, 128), ("GRU", 211, 1, 1, 16), ("LSTM", 128, 2, 2, 16)],
    ids=str,
)
def test_train_tagger(network, peer, form):
    cell, width, depth, directions, batch = form
    if peer == "jax" and (cell, depth) != ("LSTM", 1):
        pytest.skip("only the plain LSTM is written in JAX")
    layers = f"{cell} {width}" + f" x{depth}" * (depth > 1) + " both ways" * (directions > 1)
    packed = ["packed" in peer] * peer.startswith("torch")
    network(
        f"Train tagger 943-150-{layers}-129, {batch} sequences, Adam", peer.split()[0], "train_tagger", *form, *packed
    )


@pytest.mark.parametrize("peer", TRAINERS)
def test_train_peephole(network, peer):
    network("Train peephole LSTM 80-256-128-132, 16 sequences, SGD", peer, "train_peephole", 80, 256, 128, 132, 16)


@pytest.mark.parametrize("peer", [*TRAINERS, "onnxruntime"])
@pytest.mark.parametrize("batch", [1, 256])
def test_evaluate_dense(network, peer, batch):
    network(f"Evaluate 784-200-10, batch {batch}", peer, "evaluate_dense", (784, 200, 10), "relu", batch)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch", "onnxruntime"])
def test_evaluate_tagger(network, peer):
    network("Evaluate the tagger, one sentence of 12 words", peer, "evaluate_tagger", 300, 12)
