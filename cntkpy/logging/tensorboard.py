"""Progress as TensorBoard's event files."""

import os
import time
import uuid
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under
from cntkpy._runtime.values import samples_for
from cntkpy.logging.progress_writer import ProgressWriter, Span, mean_over


def _graph_definition(model: Any) -> bytes:
    from tensorboardX.proto import graph_pb2

    def name_of(item: Any) -> str:
        source = item.call or item if isinstance(item, Variable) else item
        return f"{source.name}_{source.uid}" if source.name else source.uid

    graph, calls = graph_pb2.GraphDef(), list(calls_under(model._call))
    for leaf in dict.fromkeys(x for call in calls for x in call.operands if x.call is None):
        graph.node.add(name=name_of(leaf), op=leaf.kind)
    for call in reversed(calls):
        operation = call.body.op_name if call.body else call.operation.name
        graph.node.add(name=name_of(call), op=operation, input=map(name_of, call.operands))
    return graph.SerializeToString()


class TensorBoardProgressWriter(ProgressWriter):
    """Writes the loss and the metric, every `freq` minibatches and at each summary, to an event file in `log_dir`.

    It needs ``pip install cntkpy[tensorboard]``. Only a `rank` of 0 or None writes. The graph of `model` is drawn.

    >>> writer = C.logging.TensorBoardProgressWriter(freq=10, log_dir="log")
    >>> writer.write_value("weights/mean", 0.5, step=1)
    >>> writer.close()
    """

    def __init__(
        self, freq: int | None = None, log_dir: str | os.PathLike[str] = ".", rank: int | None = None, model: Any = None
    ) -> None:
        super().__init__(freq)
        self.freq, self.closed = self._training_tally.frequency, False
        self.writer: Any = None
        if rank:
            return
        try:
            from tensorboardX.event_file_writer import EventsWriter
        except ImportError as error:
            raise ImportError("TensorBoardProgressWriter needs `pip install cntkpy[tensorboard]`") from error
        os.makedirs(log_dir, exist_ok=True)
        # The suffix keeps apart the files of writers that start within one second.
        self.writer = EventsWriter(os.path.join(os.path.abspath(log_dir), "events"), f".{uuid.uuid4().hex[:8]}")
        self._close_file = weakref.finalize(self, self.writer.close)
        if model is not None:
            self._write_event(graph_def=_graph_definition(model))

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.writer.write_event(Event(wall_time=time.time(), **fields))
        self.writer.flush()

    def _is_writing(self) -> bool:
        if self.closed:
            raise RuntimeError("this TensorBoardProgressWriter has been closed")
        return self.writer is not None

    def write_value(self, name: str, value: float, step: int) -> None:
        """Add a point to the chart of that name."""
        if self._is_writing():
            point = {"tag": str(name), "simple_value": np.asarray(value, float).item()}
            self._write_event(step=int(step), summary={"value": [point]})

    def write_image(self, name: str, data: Mapping[Any, Any], step: int) -> None:
        """Show the samples given for each input: pictures as (channels, height, width), from 0 to 255."""
        if self._is_writing():
            from tensorboardX.summary import image

            pictures = (x for variable, batch in data.items() for x in samples_for(variable, batch).dense())
            for number, picture in enumerate(pictures):
                pixels = picture.reshape(-1, *picture.shape[-2:]).clip(0, 255).astype(np.uint8)
                # CNTK's colour images are blue first.
                summary = image(f"{name}/image/{number}", pixels[::-1] if len(pixels) == 3 else pixels)
                self._write_event(step=int(step), summary=summary)

    def flush(self) -> None:
        """Each event is in the file as soon as it is written, so this only checks that the writer is open."""
        self._is_writing()

    def close(self) -> None:
        """Finish the file. Nothing more can be written."""
        if self._is_writing():
            self._close_file()
            self.closed = True

    def _write_means(self, group: str, loss: Span | float, metric: Span | float, samples: Any, step: int) -> None:
        self.write_value(f"{group}/avg_loss", mean_over(loss, samples), step)
        self.write_value(f"{group}/avg_metric", mean_over(metric, samples), step)

    def on_write_training_update(
        self, samples: Span, updates: Span, aggregate_loss: Span, aggregate_metric: Span
    ) -> None:
        self._write_means("minibatch", aggregate_loss, aggregate_metric, samples, self.total_training_updates())

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        self._write_means("summary", aggregate_loss, aggregate_metric, samples, summaries)

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        trained = self.total_training_updates()
        group = "minibatch" if trained else "summary"
        self.write_value(f"{group}/test_avg_metric", mean_over(aggregate_metric, samples), trained or summaries)
