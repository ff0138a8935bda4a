import floors
import pytest

PEERS = ["onnxruntime", "onnxruntime alone"]


@pytest.mark.parametrize(("sizes", "samples"), [((784, 200, 10), 1), ((30, 17, 3), 1), ((440, 1024, 999), 50)], ids=str)
def test_forward_pass_dense(compare, sizes, samples):
    title, peers = (
        f"forward_pass {'-'.join(map(str, sizes))}, batch {samples}",
        [*PEERS, *(f"{x} bound" for x in PEERS)],
    )
    compare(title, peers, "serving.dense", sizes, samples, cost=floors.dense(sizes, samples))


@pytest.mark.parametrize(("width", "cells", "classes"), [(13, 32, 5), (40, 128, 29), (80, 256, 132)])
def test_forward_pass_lstm_frame(compare, width, cells, classes):
    title = f"forward_pass {width}-LSTM {cells}-{classes}, one streamed frame"
    cost = floors.network([(cells * (4 * (width + cells) + classes), 1)], width)
    compare(title, PEERS, "serving.lstm_frame", width, cells, classes, cost=cost)


def test_a_million_passes_leave_memory_flat(figure):
    assert (
        figure("Growth of memory over a million passes", "KiB", "cntkpy", "serving.growth", 1_000_000, limit=512) < 512
    )
