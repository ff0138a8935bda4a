import os

import pytest

STEP = "Train ATIS tagger, one minibatch of 70 words"


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
def test_step(measure, peer):
    measure(STEP, peer, "atis.step", peer)


@pytest.mark.parametrize("packed", [False, True])
def test_torch_step(measure, packed):
    measure(STEP, "torch", "atis.torch_step", packed)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
def test_whole_run(measure, peer):
    folder = os.environ.get("CNTKPY_TEST_DATA") or pytest.skip("CNTKPY_TEST_DATA is not set")
    measure("Train and test ATIS tagger from CTF, 4 sweeps", peer, "atis.whole_run", peer, f"{folder}/atis", rounds=1)
