import pytest
from conftest import number_from
from report import PEERS

each_peer = pytest.mark.parametrize("peer", ["cntkpy", "cntk"])


@pytest.fixture(scope="module", params=[(4096, 8), (11264, 1)], ids=["8 layers", "1 layer"])
def large(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "large.model"
    number_from("cntkpy", "model_files.save_dense", str(path), *request.param)
    yield f"{path.stat().st_size / 1e6:.0f} MB, dense, depth {request.param[1]}", str(path)
    path.unlink()


@pytest.fixture
def resnet(data_folder):
    return f"{data_folder}/models/ResNet20_CIFAR10_DataAug.dnn"


def test_resnet(compare, resnet):
    compare("Load and evaluate once: ResNet-20, legacy file", ["cntk"], "model_files.load_and_evaluate", resnet)


@each_peer
def test_resnet_in_a_fresh_process(figure, resnet, peer):
    title = f"Load and evaluate ResNet-20 in a fresh process, {PEERS[peer]}"
    figure(title, "s", peer, "model_files.seconds_to_first_result", peer, resnet)


def test_large(compare, large):
    compare(f"Load and evaluate once: {large[0]}", ["cntk"], "model_files.load_and_evaluate", large[1], rounds=2)


@each_peer
def test_peak_memory(figure, large, peer):
    figure(f"Peak memory, {large[0]}, {PEERS[peer]}", "x the file", peer, "model_files.peak_memory", peer, large[1])
