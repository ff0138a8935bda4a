import pytest
from conftest import number_from
from report import PEERS

WORKLOADS = {
    "Train 784-512-512-10, batch 64": ("networks.train_dense", (784, 512, 512, 10), "relu", 64, "float32"),
    "Train the LSTM 300 tagger, 16 sequences": ("networks.train_tagger", "LSTM", 300, 1, 1, 16, "float32"),
    "Train 28x28: conv 32@5x5, 64@3x3, batch 64": ("images.train", ((1, 28, 28), (32, 5), (64, 3)), 64),
    "Evaluate ResNet-20, batch 1": ("images.evaluate", "resnet20", 1),
}
ONE_THREAD = {"CNTKPY_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
AVX2 = {
    "CNTKPY_CPU_LEVEL": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
CONDITIONS = {
    "one thread": {"variables": ONE_THREAD, "cores": 1},
    "AVX2": {"variables": AVX2},
    "two processes": {"copies": 2, "rounds": 5},
}


def test_import(figure):
    figure("import cntkpy, after NumPy and SciPy's parts", "s", "cntkpy", "costs.import_seconds", limit=0.15)


def test_first_step(figure):
    title = "First training step of ResNet-20 at batch 64, with compilation"
    figure(title, "s", "cntkpy", "costs.first_call_seconds", "cntkpy", "images.train", "resnet20", 64, limit=1)


def test_compile_time(figure):
    """Linear is taken to mean at most half as much again for each node, at ten times the size."""
    title, workload = "Compiling a training step of {:,} nodes", "costs.compile_microseconds_per_node"
    small = figure(title.format(2000), "µs a node", "cntkpy", workload, 2000)
    figure(title.format(20_000), "µs a node", "cntkpy", workload, 20_000, limit=1.5 * small)


@pytest.mark.parametrize(
    ("title", "workload"),
    [
        ("ResNet-20 at batch 128", ("images.train", "resnet20", 128)),
        ("the tagger on 256 sequences", ("networks.train_tagger", "LSTM", 300, 1, 1, 256, "float32")),
    ],
    ids=["resnet", "tagger"],
)
def test_peak_memory(figure, title, workload):
    title = f"Peak memory training {title}, beyond the library's own; the limit is PyTorch's"
    limit = number_from("torch", "costs.peak_growth", "torch", *workload)
    figure(title, "MB", "cntkpy", "costs.peak_growth", "cntkpy", *workload, limit=limit)


def test_memory_stays_flat(figure):
    title = "Growth of peak memory from minibatch 1,000 to 10,000 of changing shape"
    figure(title, "MB", "cntkpy", "costs.growth_over_changing_shapes", 10_000, limit=1)


@pytest.mark.parametrize("peer", ["cntkpy", "torch"])
def test_idle_threads(figure, peer):
    title, limit = f"Processor use in the second after a step, {PEERS[peer]}", 1 if peer == "cntkpy" else None
    figure(title, "% of a core", peer, "costs.idle_percent", peer, *next(iter(WORKLOADS.values())), limit=limit)


@pytest.mark.parametrize("title", WORKLOADS)
@pytest.mark.parametrize("condition", CONDITIONS)
def test_under(compare, condition, title):
    peers = ["torch", "jax"] + ["torch packed"] * ("tagger" in title)
    # ONNX Runtime has no switch for AVX2.
    if title.startswith("Evaluate") and condition != "AVX2":
        peers += ["onnxruntime alone"] + ["onnxruntime"] * (condition != "one thread")
    compare(f"{title}, {condition}", peers, *WORKLOADS[title], **CONDITIONS[condition])
