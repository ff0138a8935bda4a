import os

import pytest
from conftest import reply, start_worker

PEERS = {"cntkpy": "cntkpy", "cntk": "CNTK 2.7"}


@pytest.fixture(scope="module", params=[(4096, 8), (11264, 1)], ids=["8 layers", "1 layer"])
def large(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "large.model"
    with start_worker("cntkpy", "model_files.save_dense", [str(path), *request.param]) as worker:
        reply(worker)
    yield f"{path.stat().st_size / 1e6:.0f} MB, dense, depth {request.param[1]}", str(path)
    path.unlink()


@pytest.mark.parametrize("peer", PEERS)
def test_resnet(measure, figure, peer):
    folder = os.environ.get("CNTKPY_TEST_DATA") or pytest.skip("CNTKPY_TEST_DATA is not set")
    path = f"{folder}/models/ResNet20_CIFAR10_DataAug.dnn"
    measure("Load and evaluate once: ResNet-20, legacy file", peer, "model_files.load_and_evaluate", peer, path)
    title = f"Load and evaluate ResNet-20 in a fresh process, {PEERS[peer]}"
    figure(title, "s", peer, "model_files.seconds_to_first_result", peer, path)


@pytest.mark.parametrize("peer", PEERS)
def test_large(measure, figure, large, peer):
    title, path = large
    measure(f"Load and evaluate once: {title}", peer, "model_files.load_and_evaluate", peer, path, rounds=3)
    figure(f"Peak memory, {title}, {PEERS[peer]}", "x the file", peer, "model_files.peak_memory", peer, path)
