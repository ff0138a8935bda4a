import pytest

MLP = (784, 512, 512, 10), "relu", 64, "float32"
TAGGER = "LSTM", 300, 1, 1, 16
ONE_THREAD = {"CNTKPY_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
AVX2 = {
    "CNTKPY_CPU_LEVEL": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
CONDITIONS = {"one thread": {"variables": ONE_THREAD}, "AVX2": {"variables": AVX2}, "two processes": {"copies": 2}}


def test_import(figure):
    figure("import cntkpy, after NumPy and SciPy's parts", "s", "cntkpy", "costs.import_seconds")


def test_first_step(figure):
    title = "First training step of ResNet-20 at batch 64, with compilation"
    figure(title, "s", "cntkpy", "costs.first_call_seconds", "images.train", "cntkpy", "resnet20", 64)


@pytest.mark.parametrize("nodes", [2000, 20_000])
def test_compile_time(figure, nodes):
    title = f"Compiling a training step of {nodes:,} nodes"
    figure(title, "µs a node", "cntkpy", "costs.compile_microseconds_per_node", nodes)


@pytest.mark.parametrize("workload", [("images.train", "cntkpy"), ("images_torch.train",)], ids=["cntkpy", "torch"])
def test_peak_memory(figure, workload):
    peer, name = ("cntkpy", "cntkpy") if "cntkpy" in workload else ("torch", "PyTorch")
    figure(
        f"Peak memory training ResNet-20 at batch 128, {name}", "MB", peer, "costs.peak_of", *workload, "resnet20", 128
    )


def test_memory_stays_flat(figure):
    title = "Growth of peak memory from minibatch 1,000 to 10,000 of changing shape"
    figure(title, "MB", "cntkpy", "costs.growth_over_changing_shapes", 10_000)


@pytest.mark.parametrize("peer", ["cntkpy", "torch"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_dense_under(measure, condition, peer):
    workload = ("networks.train_dense", peer) if peer == "cntkpy" else ("networks_torch.train_dense",)
    measure(f"Train 784-512-512-10, batch 64, {condition}", peer, *workload, *MLP, **CONDITIONS[condition])


@pytest.mark.parametrize("peer", ["cntkpy", "torch"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_tagger_under(measure, condition, peer):
    workload = (
        ("networks.train_tagger", peer, *TAGGER)
        if peer == "cntkpy"
        else ("networks_torch.train_tagger", *TAGGER, False)
    )
    measure(f"Train the LSTM 300 tagger, 16 sequences, {condition}", peer, *workload, **CONDITIONS[condition])
