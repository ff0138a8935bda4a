import sys

import pytest
from workloads import serving


@pytest.mark.parametrize("peer", ["cntkpy", "onnxruntime"])
@pytest.mark.parametrize(("sizes", "samples"), [((784, 200, 10), 1), ((30, 17, 3), 1), ((440, 1024, 999), 50)], ids=str)
def test_forward_pass_dense(measure, peer, sizes, samples):
    title = f"forward_pass {'-'.join(map(str, sizes))}, batch {samples}"
    if peer == "cntkpy":
        measure(title, peer, "serving.dense", sizes, samples)
    else:
        measure(title, peer, "networks_onnxruntime.evaluate_dense", sizes, "relu", samples)


@pytest.mark.parametrize("peer", ["cntkpy", "onnxruntime", "onnxruntime on one thread"])
@pytest.mark.parametrize("sizes", [(13, 32, 5), (40, 128, 29), (80, 256, 132)], ids=str)
def test_forward_pass_lstm_frame(measure, peer, sizes):
    title = "forward_pass {}-LSTM {}-{}, one streamed frame".format(*sizes)
    if peer == "cntkpy":
        measure(title, peer, "serving.lstm_frame", *sizes)
    else:
        measure(title, "onnxruntime", "serving.onnxruntime_lstm_frame", *sizes, int("one" in peer))


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")
def test_a_million_passes_leave_memory_flat(capsys):
    grown = serving.growth(1_000_000)
    with capsys.disabled():
        print(f"\nA million forward passes: resident memory {grown / 1024:+.0f} KiB")
    assert grown < 2**19
