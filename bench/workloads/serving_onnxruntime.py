"""ONNX Runtime on networks of the same shapes as those of `serving`."""

from onnx import helper

from workloads import uniform
from workloads.networks_onnxruntime import evaluate_dense, session_of


def dense(sizes, samples):
    return evaluate_dense(sizes, "relu", samples)


def lstm_frame(width, cells, classes):
    """Its own LSTM, with the state passed out and in again."""
    shapes = {"W": (1, 4 * cells, width), "R": (1, 4 * cells, cells), "B": (1, 8 * cells)}
    shapes.update(D=(cells, classes), b=(classes,))
    nodes = [
        helper.make_node("LSTM", ["x", "W", "R", "B", "", "h", "c"], ["", "new_h", "new_c"], hidden_size=cells),
        helper.make_node("Flatten", ["new_h"], ["row"], axis=2),
        helper.make_node("Gemm", ["row", "D", "b"], ["y"]),
    ]
    feeds, outputs = (
        {"x": uniform(1, 1, width), "h": uniform(1, 1, cells), "c": uniform(1, 1, cells)},
        ["y", "new_h", "new_c"],
    )
    session = session_of(nodes, shapes, feeds, outputs)

    def step():
        _, feeds["h"], feeds["c"] = session.run(outputs, feeds)

    return step
