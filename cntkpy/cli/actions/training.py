"""The train action. Each epoch is one run of a training session; this file holds what happens between them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from cntkpy._formats.config import Config
from cntkpy._graph.function import Function, combine
from cntkpy._graph.generators import set_attribute
from cntkpy._graph.walk import flow_of
from cntkpy.cli.actions.adjusting import Adjustment, Progress
from cntkpy.cli.actions.command import Action, node_named, path_for
from cntkpy.cli.actions.log import Log, Tally
from cntkpy.cli.actions.measuring import Measurement
from cntkpy.cli.actions.parallel import Parallelism, Workers
from cntkpy.cli.actions.reading import EpochSource, reader_block
from cntkpy.cli.actions.reports import TrainingReport
from cntkpy.cli.actions.saved import SavedEpochs, remove
from cntkpy.cli.actions.sgd import Sgd
from cntkpy.config import Network, load_network, network_from_config
from cntkpy.config.builders import BUILDERS, builder_of
from cntkpy.config.files import whole_function
from cntkpy.config.network import Node
from cntkpy.eval.evaluator import as_function
from cntkpy.learners import learning_parameter_schedule_per_sample
from cntkpy.train import Trainer, TrainingSession, checkpoints

_PROGRESS = "Progress"


class _NetworkTrainer(Trainer):
    """Sums any number of metrics, and saves the whole network."""

    def __init__(self, whole: Function, criteria: Sequence[Node], learners: Sequence[Any]) -> None:
        self._whole, self._further_metrics = whole, [as_function(node) for node in criteria[2:]]
        super().__init__(None, list(criteria[:2]), list(learners))

    def _saved_function(self) -> Function:
        return self._whole

    def train_minibatch(self, arguments: Any, *others: Any, **options: Any) -> Any:
        """A rate of 0 does not end the epoch."""
        return super().train_minibatch(arguments, *others, **options) or self.previous_minibatch_sample_count > 0


class _Epoch(TrainingSession):
    def __init__(self, trainer: Trainer, source: EpochSource, size: int, count: Callable[[int, Any], bool]) -> None:
        super().__init__(trainer, source, size, source.input_map, None, None, None, None, None)
        self._count = count

    def on_minibatch_end(self) -> bool:
        samples = self._trainer.previous_minibatch_sample_count
        return not samples or self._count(samples, self._trainer._sums)


class Training(Action):
    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        if any(name in block for name in BUILDERS):
            builder_of(block)
        settings = block["SGD"].as_block()
        self.sgd = Sgd(settings)
        self._adjustment, self._parallelism = Adjustment(self.sgd, log), Parallelism(settings, workers)
        self._files = SavedEpochs(settings["modelPath"].as_path(), self.sgd.epochs)
        self._resumes = block.get("makeMode", True).as_bool()
        self._keeps_checkpoints = settings.get("keepCheckPointFiles", False).as_bool()
        self._keeps_best = settings.get("saveBestModelPerCriterion", False).as_bool()
        self._report = TrainingReport(self.sgd, log, workers)
        self._reader = reader_block(block, "reader", action="train")
        self._validation_reader = reader_block(block, "cvReader", action="train") if "cvReader" in block else None
        if self._keeps_best and not self._validation_reader:
            raise settings["saveBestModelPerCriterion"].error("needs a cvReader")
        self._progress = Progress()

    def run(self) -> None:
        self.workers.on_first(self._files.settle)
        done = self.workers.on_first(self._files.latest) if self._resumes else None
        if done == self.sgd.epochs:
            self.log(f"Final model exists: {self._files.path}")
            self.log("No further training is necessary. To train again, pass makeMode=false.")
            self._tidy(done)
            return
        if done is None:
            done = self._begin(network_from_config(self.block))
        else:
            self.log(f"Starting from checkpoint. Loading network from '{self._files[done]}'.")
            self._resume(load_network(self._files[done]), done)
        with self._report:
            while done < self.sgd.epochs:
                done = self._advance(done)

    def _criteria_of(self, network: Network) -> list[Node]:
        """The loss, and the metrics."""
        loss, metric = (self.sgd.block.find(f"{role}CriterionNodeName") for role in ("train", "eval"))
        losses = [node_named(network, loss)] if loss else network.criteria
        if not losses:
            raise self.block.error("the network has no criterion; tag a node, or give trainCriterionNodeName")
        metrics = [node_named(network, metric)] if metric else network.evaluation
        return list({node.uid: node for node in (losses[0], *metrics)}.values())

    def _open(self, network: Network) -> None:
        self._criteria, self._whole = self._criteria_of(network), whole_function(network)
        loss = combine(self._criteria[:1])
        if network.operations.get(self._criteria[0].name, "?")[0] == "SequenceWithSoftmax":
            raise self.block.error("SequenceWithSoftmax needs HTKMLFReader's lattices; use LatticeSequenceWithSoftmax")
        if not loss.parameters:
            raise self.block.error(f"the criterion {self._criteria[0].name} depends on no parameter that can learn")
        self._calls = list(dict.fromkeys(x.call for x in flow_of(loss.outputs, whole_blocks=False).order if x.call))
        self.sgd.check_against(self._calls)
        needed = [*self._criteria, *(statistic.operand for statistic in network.statistics.values())]
        self._source = EpochSource(self._reader, combine(needed).arguments)
        self._validation = self._validation_reader and Measurement(
            network, self._criteria, self._validation_reader, self.log, self.workers
        )
        momenta = [self.sgd.momentum(epoch, self._listed_samples(epoch)) for epoch in range(self.sgd.epochs)]
        self._learners = self.sgd.learners(loss.parameters, self._calls, momenta)
        self._wrapper: Any = None
        self._wrapped = self._learners
        self._time_constants: dict[str, float] | None = None
        self._report.describe(network, self._criteria, loss.parameters, self.device)

    def _listed_samples(self, epoch: int) -> int:
        return self._source.samples_in_minibatch(self.sgd.sizes.at(epoch), epoch)

    def _begin(self, network: Network) -> int:
        self._open(network)
        if network.statistics:
            self.log(f"Precomputing --> {len(network.statistics)} PreCompute nodes found.")
            self._source.start_precomputing(self.sgd.sizes[0], self.sgd.precomputed_samples)
            network.precompute(self._source, self._source.input_map)
            self.log("Precomputing --> Completed.")
        self._enter(0)
        self._save(0)
        self.workers.on_first(partial(self._files.drop_checkpoints, (0,)))
        return 0

    def _resume(self, network: Network, done: int) -> None:
        self._open(network)
        if self._has_checkpoint(done):
            self._restore(done)
            return
        if done:
            self.log.warn("there is no checkpoint of cntkpy's beside the model, so the momentum starts from 0")
        if self.sgd.rates:
            self._progress.rate = self.sgd.rate(done, self._listed_samples(done))

    def _has_checkpoint(self, done: int) -> bool:
        return self.workers.on_first(partial(self._files.has_checkpoint, done))

    def _enter(self, epoch: int) -> None:
        """Have the trainer for an epoch. Its plan is compiled again only if it must be."""
        wrapper, constants = self._parallelism.wrapper(epoch), self.sgd.time_constants(epoch)
        if wrapper is not self._wrapper:
            self._wrapped = list(map(wrapper, self._learners)) if wrapper else self._learners
        elif constants == self._time_constants:
            return
        self._wrapper, self._time_constants = wrapper, constants
        for call in self._calls:
            if call.operation.name == "BatchNormalization":
                call.attributes.update(constants)
        self._trainer = _NetworkTrainer(self._whole, self._criteria, self._wrapped)

    def _write(self, path: str) -> None:
        save = partial(self._trainer.save_checkpoint, path, {_PROGRESS: asdict(self._progress)})
        save() if self._wrapper else self.workers.on_first(save)

    def _save(self, done: int) -> None:
        self._report.trace(f"SGD: Saving checkpoint model '{self._files[done]}'")
        self._write(self._files[done])

    def _restore(self, done: int) -> None:
        self._enter(max(done - 1, 0))
        try:
            state = self._trainer.restore_from_checkpoint(self._files[done])
            with checkpoints.blaming(self._files[done] + ".ckp"):
                self._progress = Progress(**state[_PROGRESS])
        except ValueError as error:
            raise ValueError(f"{error}; to start afresh, pass makeMode=false") from None

    def _pass(self, epoch: int, rate: float, size: int, enough: int = 0) -> Tally:
        """Train on an epoch, or on `enough` of its samples."""
        workers, rank = (self.workers.count, self.workers.rank) if self._wrapper else (1, 0)
        generators = [call for call in self._calls if "rngSeed" in call.attributes]
        for seed, call in enumerate(generators, (rank * self.sgd.epochs + epoch) * len(generators)):
            set_attribute(call, "rngSeed", seed)
            if "dropoutRate" in call.attributes:
                set_attribute(call, "dropoutRate", self.sgd.dropout_rates.at(epoch))
        for learner in self._learners:
            learner.total_number_of_sweeps_seen = epoch
            learner.reset_learning_rate(learning_parameter_schedule_per_sample(rate))
        source = self._source
        source.start(size, epoch, self.sgd.epoch_size, workers, rank, self._parallelism.reads_shares)
        source.enough = enough
        tally = self._report.start_pass(self._criteria, source, epoch, size, self._progress.minibatches)
        _Epoch(self._trainer, source, size, self._report.count).train()
        return tally

    def _trial(self, epoch: int, path: str, rate: float, size: int) -> float:
        tally = self._pass(epoch, rate, size, self._adjustment.trial_samples(epoch))
        self.log(
            f" Finished Mini-Epoch[{epoch + 1}]: {tally.summary()}; learningRatePerSample = {rate:.8g}; "
            f"minibatchSize = {size}"
        )
        self._trainer.restore_from_checkpoint(path)
        return self.workers.on_first(lambda: tally.means[0])

    def _choose(self, epoch: int) -> None:
        """The epoch's rate and minibatch size."""
        sgd, adjustment, progress, size = self.sgd, self._adjustment, self._progress, self.sgd.sizes.at(epoch)
        rates = [sgd.rate(each, self._listed_samples(each)) if sgd.rates else 1.0 for each in (0, epoch)]
        if adjustment.is_listed(epoch) and not progress.has_gone_back:
            progress.rate = rates[1]
        if adjustment.searches_rate(epoch) or adjustment.searches_size(epoch):
            self._write(path := f"{self._files.path}.search")
            trial = partial(self._trial, epoch, path)
            if adjustment.searches_rate(epoch):
                adjustment.search_rate(progress, epoch, trial)
            if adjustment.searches_size(epoch):
                size = adjustment.search_size(progress, epoch, rates[1] / (rates[0] or 1), trial)
            self.workers.on_first(partial(remove, f"{path}.ckp", path))
        progress.size = size

    def _advance(self, epoch: int) -> int:
        """Train for an epoch and save. The result is the number of epochs done, which may have gone down."""
        self._enter(epoch)
        self._choose(epoch)
        progress, title = self._progress, f"Finished Epoch[{epoch + 1:2} of {self.sgd.epochs}]:"
        if progress.rate < self.sgd.least_rate:
            return self._stop(
                f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {progress.rate:.8g} is less than "
                f"minLearningRatePerSample {self.sgd.least_rate:.8g}. Training complete."
            )
        samples = self._source.samples_in_minibatch(progress.size, epoch)
        self._report.start_epoch(epoch, progress.rate, self.sgd.momentum(epoch, self._listed_samples(epoch)), samples)
        start = time.perf_counter()
        tally = self._pass(epoch, progress.rate, progress.size)
        progress.samples += tally.samples
        progress.minibatches += tally.minibatches
        self.log(
            f"{title} [Training] {tally.summary()}; totalSamplesSeen = {progress.samples}; "
            f"learningRatePerSample = {progress.rate:.8g}; epochTime={time.perf_counter() - start:.6g}s"
        )
        self._report.chart("summary/", tally.names, tally.means, epoch + 1)
        # Workers that train apart could differ in the last digit, and must not decide differently.
        means = self.workers.on_first(lambda: tally.means)
        if self._validation and not math.isnan(means[0]):
            tally = self._validation.run(self.sgd.sizes.at(epoch))
            self.log(f"{title} [Validate] {tally.summary()}")
            self._report.chart("summary/test_", tally.names, tally.means, epoch + 1)
            self._keep_best(tally)
            means = tally.means if self._adjustment.follows_validation else means
        is_metric = self._adjustment.follows_metric and len(means) > 1 and not math.isnan(means[0])
        return self._conclude(epoch, means[is_metric])

    def _keep_best(self, tally: Tally) -> None:
        for name, mean in zip(tally.names, tally.means, strict=True):
            if self._keeps_best and mean < self._progress.best.get(name, math.inf):
                self._progress.best[name] = mean
                self.workers.on_first(partial(self._whole.save, path_for(self._files.path, "_", name)))

    def _conclude(self, epoch: int, criterion: float) -> int:
        adjustment, progress, done = self._adjustment, self._progress, epoch + 1
        anchor = epoch - epoch % adjustment.interval
        can_go_back = adjustment.is_due(epoch) and adjustment.rolls_back and self._has_checkpoint(anchor)
        if math.isnan(criterion) and not can_go_back:
            raise ValueError("The training criterion is not a number (NAN). A lower learning rate may help.")
        progress.recent.append(criterion)
        if not done % adjustment.interval:
            mean, progress.recent = sum(progress.recent) / len(progress.recent), []
            if can_go_back and not mean <= progress.criterion:
                return self._go_back(anchor, epoch, mean)
            if adjustment.is_due(epoch) and not adjustment.adjust(progress, mean):
                return self._stop("Finished training and saved final model")
            progress.criterion = mean
        self._save(done)
        self._tidy(done)
        return done

    def _tidy(self, done: int) -> None:
        """Keep the last checkpoint, and the one that a rollback would need."""
        may_go_back = self._adjustment.rolls_back and done < self.sgd.epochs
        if not self._keeps_checkpoints:
            kept = done, done - done % self._adjustment.interval * may_go_back
            self.workers.on_first(partial(self._files.drop_checkpoints, kept))

    def _go_back(self, anchor: int, epoch: int, criterion: float) -> int:
        self.log(f"Loading (rolling back to) previous model with best training-criterion value: {self._files[anchor]}.")
        later = self._progress
        self._restore(anchor)
        progress = self._progress
        progress.best, progress.rate, progress.has_gone_back = later.best, later.rate, True
        if not self._adjustment.adjust(progress, criterion) or progress.rate >= later.rate:
            return self._stop("Finished training and saved final model")
        self.workers.on_first(partial(self._files.drop_epochs, range(anchor + 1, epoch + 1)))
        self._save(anchor)
        return anchor

    def _stop(self, reason: str) -> int:
        self.log(reason)
        self._save(self.sgd.epochs)
        self._tidy(self.sgd.epochs)
        return self.sgd.epochs
