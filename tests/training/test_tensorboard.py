import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.graph_pb2 import GraphDef

import cntkpy as C


def events(folder):
    [path] = folder.iterdir()
    data, found = path.read_bytes(), []
    while data:
        [size] = struct.unpack_from("<Q", data)
        found.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    return found


def test_training_is_in_the_file_without_a_flush(tmp_path):
    x, w = C.input_variable(1, name="x"), C.parameter(1, name="w")
    loss = C.squared_error(x, w)
    writer = C.logging.TensorBoardProgressWriter(2, tmp_path / "new" / "log", model=loss)
    trainer = C.Trainer(None, (loss, x + 0), C.sgd([w], 0.25), writer)
    for _ in range(3):
        trainer.train_minibatch([[4]])
    trainer.summarize_training_progress()
    trainer.test_minibatch([[5]])
    trainer.summarize_test_progress()
    found = events(tmp_path / "new" / "log")
    assert [(value.tag, event.step, value.simple_value) for event in found for value in event.summary.value] == [
        ("minibatch/avg_loss", 2, 10),
        ("minibatch/avg_metric", 2, 4),
        ("summary/avg_loss", 1, 7),
        ("summary/avg_metric", 1, 4),
        ("minibatch/test_avg_metric", 3, 5),
    ]
    nodes = GraphDef.FromString(found[1].graph_def).node
    assert [node.op for node in nodes] == ["Input", "Parameter", "SquaredError"]
    assert nodes[2].input == [f"x_{x.uid}", f"w_{w.uid}"] == [node.name for node in nodes[:2]]


def test_images(tmp_path):
    writer, pixels = C.logging.TensorBoardProgressWriter(log_dir=tmp_path), np.arange(48).reshape(2, 3, 2, 4) * 5
    writer.write_image("samples", {C.input_variable((3, 2, 4)): pixels}, 7)
    writer.close()
    [picture] = events(tmp_path)[2].summary.value
    decoded = np.array(Image.open(io.BytesIO(picture.image.encoded_image_string)))
    assert (picture.tag, decoded.tolist()) == ("samples/image/1", pixels[1, ::-1].transpose(1, 2, 0).tolist())
    with pytest.raises(RuntimeError, match="closed"):
        writer.write_value("late", 1, 1)


def test_other_ranks_write_nothing_and_need_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.event_file_writer", None)
    C.logging.TensorBoardProgressWriter(log_dir=tmp_path, rank=1).write_value("loss", 1, 1)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ImportError, match=r"cntkpy\[tensorboard\]"):
        C.logging.TensorBoardProgressWriter(log_dir=tmp_path)
