"""The same minibatch on one rank and on two, beside PyTorch's DistributedDataParallel on gloo."""

import pytest
from conftest import record

# The workload, its arguments from a rank's batch, and the whole batch.
NETWORKS = {
    "ResNet-20": ("images.train", lambda batch: ("resnet20", batch), 128),
    "784-2048-2048-10": ("networks.train_dense", lambda batch: ((784, 2048, 2048, 10), "relu", batch, "float32"), 2048),
    "784-512-512-10": ("networks.train_dense", lambda batch: ((784, 512, 512, 10), "relu", batch, "float32"), 256),
    "an LSTM tagger of 300": ("networks.train_tagger", lambda batch: ("LSTM", 300, 1, 1, batch, "float32"), 256),
}


@pytest.mark.parametrize("peer", ["cntkpy", "torch"])
@pytest.mark.parametrize("name", NETWORKS)
def test_two_ranks(request, measure, name, peer):
    pytest.importorskip("mpi4py")
    workload, arguments, batch = NETWORKS[name]
    title = f"Train {name}, batch {batch}"

    def seconds(label, ranks, bits=32):
        job = peer, ranks, bits, workload, *arguments(batch // ranks)
        return measure(f"{title}, {label}", peer, "ranks.step_seconds", *job)

    speed_up = seconds("one rank of one thread", 1) / seconds("two ranks", 2)
    library = "cntkpy" if peer == "cntkpy" else "PyTorch DDP"
    record(request, "figures", f"{title}: two ranks over one, {library}", value=speed_up, unit="x", limit=None)
    if peer == "cntkpy" and name == "784-2048-2048-10":
        seconds("two ranks, 1-bit gradients", 2, 1)
