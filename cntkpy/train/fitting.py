"""What `Function.train` and `Function.test` do."""

import sys
from collections.abc import Mapping
from typing import Any

from cntkpy._graph.function import Function
from cntkpy._graph.record import Record
from cntkpy._mpi import ALONE, world
from cntkpy.eval.evaluator import Evaluator, listed
from cntkpy.io.minibatch import Source
from cntkpy.logging.progress_writer import ProgressWriter, Span, mean_over
from cntkpy.train.configs import (
    CheckpointConfig,
    CrossValidationConfig,
    Feeder,
    Frequency,
    TestConfig,
    as_frequency,
    minibatch_size_schedule,
    source_of,
)
from cntkpy.train.trainer import DataUnit, Trainer
from cntkpy.train.training_session import run_test, training_session

_CONFIGS = CheckpointConfig, CrossValidationConfig, TestConfig


def _record(samples: Any, **totals: Any) -> Record:
    count = samples[1] - samples[0] if isinstance(samples, tuple) else samples
    return Record({name: mean_over(total, count) for name, total in totals.items()}, samples=count)


class _History(ProgressWriter):
    def __init__(self, freq: int | None) -> None:
        super().__init__(freq)
        self.updates: list[Record] = []
        self.epochs: list[Record] = []
        self.tests: list[Record] = []

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span) -> None:
        self.updates.append(_record(samples, loss=loss, metric=metric))

    def on_write_training_summary(
        self, samples: int, updates: int, _: int, loss: float, metric: float, *rest: Any
    ) -> None:
        self.epochs.append(_record(samples, loss=loss, metric=metric))

    def on_write_test_summary(self, samples: int, updates: int, _: int, metric: float, *rest: Any) -> None:
        self.tests.append(_record(samples, metric=metric))


def _input_map(criterion: Function, streams: Any, model_inputs_to_streams: Any) -> Any:
    if streams and model_inputs_to_streams:
        raise ValueError("give streams or model_inputs_to_streams, not both")
    return criterion.argument_map(*listed(streams)) if streams else model_inputs_to_streams


def _sorted_callbacks(callbacks: Any) -> tuple[list[ProgressWriter], list[Any]]:
    given = listed(callbacks)
    configs = [[callback for callback in given if isinstance(callback, kind)] for kind in _CONFIGS]
    if max(map(len, configs)) > 1 or not all(x is None or isinstance(x, (ProgressWriter, *_CONFIGS)) for x in given):
        raise ValueError(f"callbacks are progress writers, and at most one configuration of each kind; got {given}")
    return [x for x in given if isinstance(x, ProgressWriter)], [found[0] if found else None for found in configs]


def train(
    criterion: Function,
    data: Any,
    minibatch_size: Any,
    streams: Any,
    model_inputs_to_streams: Mapping[Any, Any] | None,
    learners: Any,
    callbacks: Any,
    progress_frequency: Frequency,
    max_epochs: float | None,
    epoch_size: int | None,
    max_samples: int | None,
) -> Record:
    sizes, (writers, configs) = minibatch_size_schedule(minibatch_size), _sorted_callbacks(callbacks)
    source, inputs = source_of(data, _input_map(criterion, streams, model_inputs_to_streams), criterion, repeats=True)
    if max_samples is None:
        if epoch_size is None:
            if isinstance(data, Source):
                raise ValueError("training from a minibatch source needs an epoch_size or max_samples")
            first = data[0] if isinstance(data, tuple) or len(inputs) > 1 else data
            epoch_size = len(first) if isinstance(first, list) else first.shape[0]
        max_samples = int(epoch_size * (1 if max_epochs is None else max_epochs))
    elif max_epochs is not None:
        raise ValueError("give max_epochs or max_samples, not both")
    period, unit = frequency = as_frequency(epoch_size if progress_frequency is None else progress_frequency)
    minibatches = {DataUnit.sample: period // int(sizes[0]), DataUnit.minibatch: period}.get(unit, sys.maxsize)
    history = _History(writers[0]._training_tally.frequency if writers else minibatches)
    trainer = Trainer(None, criterion, learners, [*writers, history])
    training_session(trainer, source, sizes, inputs, frequency, max_samples, *configs).train()
    # A run that a checkpoint shows to be complete has no epochs, and scripts still read the last.
    nothing = [Record(loss=0, metric=0, samples=0)]
    result = Record(updates=history.updates if history.epochs else nothing, epoch_summaries=history.epochs or nothing)
    return result.updated_with(test_summary=history.tests[-1]) if configs[2] and history.tests else result


def test(
    criterion: Function,
    data: Any,
    minibatch_size: Any,
    streams: Any,
    model_inputs_to_streams: Mapping[Any, Any] | None,
    callbacks: Any,
    distributed: bool,
) -> Record:
    source, inputs = source_of(data, _input_map(criterion, streams, model_inputs_to_streams), criterion, repeats=False)
    feeder, outputs = Feeder(source, inputs, minibatch_size), criterion.outputs
    feeder.require_end("Test")
    metric, samples, _ = run_test(
        Evaluator(outputs[len(outputs) > 1], callbacks), feeder, world() if distributed else ALONE
    )
    return Record(metric=metric, samples=samples)
