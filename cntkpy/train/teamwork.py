"""A Trainer as one of several workers."""

import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cntkpy._graph.function import Function, combine
from cntkpy._graph.generators import current_attributes, move_generator
from cntkpy._graph.variables import InferredDimension, Variable
from cntkpy._graph.walk import flow_of
from cntkpy._mpi import Duty, world
from cntkpy.eval.evaluator import listed
from cntkpy.eval.figures import Figures, is_empty
from cntkpy.train import checkpoints
from cntkpy.train.distributed import BlockMomentumLearner, DistributedLearner
from cntkpy.train.sending import Sender

if TYPE_CHECKING:
    from cntkpy.train.trainer import Step, Trainer

# The last to train, which may have to serve the other workers after its own script has let go of it.
_latest: list["Team"] = []


def team_of(trainer: "Trainer") -> "Team | None":
    """None for a trainer that works alone."""
    kinds = {isinstance(learner, DistributedLearner) for learner in trainer.parameter_learners}
    if True not in kinds or world().size == 1:
        return None
    if False in kinds:
        raise ValueError("with several workers, a Trainer's learners must all be distributed, or none")
    return Team(trainer)


def _weakly(method: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    reference = weakref.WeakMethod(method)

    def serve(table: np.ndarray) -> None:
        if (alive := reference()) is None:
            raise RuntimeError("the other workers train with a Trainer that this one no longer has")
        alive(table)

    return serve


class Team:
    """Keeps the workers' trainers in step. Each worker must make its distributed trainers in the same order."""

    def __init__(self, trainer: "Trainer") -> None:
        self.group = group = world()
        self._trainer, self._has_begun = trainer, False
        self._learners: list[Any] = list(trainer.parameter_learners)
        self._after = max(learner.distributed_after for learner in self._learners)
        for learner in self._learners:
            learner.distributed_after = self._after
        self._blocks = [learner for learner in self._learners if isinstance(learner, BlockMomentumLearner)]
        parallel = [learner for learner in self._learners if learner not in self._blocks]
        self._sender = Sender(group, parallel) if parallel else None
        self._in_plan: tuple[Any, ...] = (*listed(self._sender), *self._blocks)
        self._function: Function = combine([*listed(trainer.model), *trainer._criteria])
        self._figures = Figures(trainer._criteria, is_training=True)
        flow = flow_of(trainer._criteria, whole_blocks=False)
        self._draws = [x.call for x in flow.order if x.call and "rngSeed" in x.call.attributes]
        self._starting, self._stepping = (Duty(next(group.duty_numbers), "train_minibatch") for _ in range(2))
        group.servers[self._starting.number] = _weakly(self._begin)
        group.servers[self._stepping.number] = _weakly(self._take_part)
        group.meet("the making of a Trainer")
        self._require_same_model()
        with group.unbroken():
            self._share_model(0)
        _latest[:] = [self]

    def _require_same_model(self) -> None:
        learners = [
            (type(x).__name__, x.bits, x.distributed_after, [each.shape for each in x.parameters])
            for x in self._learners
        ]
        parameters = [(x.shape, np.dtype(x.dtype).name) for x in self._function.parameters]
        outlines = self.group.gathered((parameters, learners, len(self._figures.storages)))
        if odd := [rank for rank, outline in enumerate(outlines) if outline != outlines[0]]:
            raise ValueError(f"worker {odd[0]} has other parameters or learners than worker 0")

    def _share_model(self, leader: int) -> None:
        parameters = [x.storage for x in self._function.parameters if InferredDimension not in x.shape]
        for storage in parameters + self._figures.storages:
            storage.assign(self.group.broadcast(storage.array.copy(), leader))

    def _share_learners(self, leader: int) -> None:
        for learner in self._learners:
            learner.restore_from_checkpoint(self.group.shared(learner.create_checkpoint(), leader))

    @property
    def is_parallel(self) -> bool:
        """Whether the warm start is over."""
        return self._has_begun or self._trainer.total_number_of_samples_seen >= self._after

    @property
    def size_factor(self) -> int:
        """By how much a session multiplies its minibatch size."""
        return max(learner.minibatch_size_scale_factor() for learner in self._learners)

    def _begin(self, table: np.ndarray) -> None:
        """All go on from the worker that has learned most, but with random numbers of their own."""
        leader, rank = int(table[:, 0].argmax()), self.group.rank
        self._share_model(leader)
        self._share_learners(leader)
        for call, (seed, offset) in zip(self._draws, self.group.shared(self._generators(), leader), strict=True):
            # What is drawn once for a whole minibatch stays the same on all workers.
            if rank and call.outputs[0].dynamic_axes:
                seed, offset = int(np.random.SeedSequence([seed, offset, rank]).generate_state(1, np.uint64)[0]), 0
            if [seed, offset] != _generator(call):
                move_generator(call, seed, offset)
        self._has_begun = True

    def _generators(self) -> list[list[int]]:
        return [_generator(call) for call in self._draws]

    def step(self, arguments: Any, wanted: tuple[Variable, ...], is_sweep_end: bool) -> tuple[bool, dict[Any, Any]]:
        """Train on this worker's share. Gives whether to go on, and the share's values of the wanted outputs."""
        trainer, group, _latest[0] = self._trainer, self.group, self
        if not self._has_begun:
            table = group.meet(self._starting, trainer.total_number_of_samples_seen + 1)
            with group.unbroken():
                self._begin(table)
        is_idle = trainer._main_runner.inputs and is_empty(arguments)
        step = None if is_idle else trainer._prepared(arguments, wanted, self._in_plan)
        table = group.meet(self._stepping, step.samples if step else 0, is_sweep_end, not is_idle)
        goes_on, results = self._take_part(table, step)
        return goes_on, trainer._outputs(step, wanted, results) if step and wanted else {}

    def _take_part(self, table: np.ndarray, step: "Step | None" = None) -> tuple[bool, list[np.ndarray]]:
        """The table has each worker's samples, whether it has ended a sweep, and whether it was given data."""
        trainer, sender, samples = self._trainer, self._sender, step.samples if step else 0
        total, sweep_ends, fed = map(int, table.sum(0).tolist())
        with self.group.unbroken():
            if sender and total:
                sender.prepare(int(table[:, 0].argmax()))
            self._figures.start()
            results = trainer._run(step) if step else []
            if not total:
                trainer.previous_minibatch_sample_count = 0
                if not fed:
                    self._average()
                return bool(fed), results
            if sender and not samples:
                sender.send_nothing()
            own = [result.item() for result in results[: len(trainer._criteria)]]
            sums, _ = self._figures.add_up(self.group.add_in_place, own, samples)
            goes_on, has_exchanged = bool(sender and sender.apply(total, sweep_ends > 0)), bool(sender)
            shares: dict[Any, slice] = dict(step.variant.detail.shares) if step else {}
            for learner in self._blocks:
                if learner in shares or (not samples and learner.begin_minibatch(total)):
                    goes_on |= learner.end_share(samples, total, sweep_ends > 0, results[shares.get(learner, slice(0))])
                    has_exchanged |= learner.end_block_if_full()
        trainer._record(total, [np.array(each) for each in sums])
        for writer in trainer._writers:
            writer.update_distributed_sync(total, has_exchanged)
        return goes_on, results

    def _average(self) -> None:
        for learner in self._blocks:
            learner.average()

    def unite(self, purpose: str) -> None:
        """See that all workers have the same model."""
        self.group.meet(purpose)
        with self.group.unbroken():
            if self._has_begun:
                self._average()
            else:
                self._share_model(0)

    def save(self, path: str, external: Mapping[str, Any]) -> None:
        """Worker 0 writes. All then go on as they would from the file."""
        trainer, group = self._trainer, self.group
        added: dict[str, Any] = {}
        self.unite("save_checkpoint")
        with group.unbroken():
            if self._blocks:
                self._share_learners(0)
            if self._sender:
                self._sender.residuals = residuals = self._sender.residuals
                added["QuantizationResiduals"] = {str(key): array for key, array in residuals.items()}
            generators = {"Generators": self._generators()} if self._has_begun else {}
            internal = {"CarriedState": trainer._carried_state(), **generators}
            workers = group.gathered({"internal_worker_state": internal, "external_worker_state": dict(external)})
        added["DistributedState"] = {str(rank): state for rank, state in enumerate(workers)}
        group.on_main("save_checkpoint", lambda: trainer._save(path, external, added))

    def restore(self, path: str) -> dict[str, Any]:
        """Worker 0 reads, so the others need not see its files."""
        external: dict[str, Any] = {}

        def read() -> list[bytes]:
            external.update(self._trainer._restore(path))
            return [Path(name).read_bytes() for name in checkpoints.files_of(path)]

        contents = self.group.on_main("restore_from_checkpoint", read)
        if self.group.rank:
            with self.group.unbroken(), tempfile.TemporaryDirectory() as folder:
                for name, content in zip(("copy", "copy.ckp"), contents, strict=True):
                    Path(folder, name).write_bytes(content)
                external = self._trainer._restore(str(Path(folder, "copy")))
        return external

    def own_state(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A loaded checkpoint, checked, with this worker's own entries if it is of as many workers as these."""
        workers = state.get("DistributedState", {})
        own: dict[str, Any] = dict(state, CarriedState={})
        saved = workers[str(self.group.rank)] if len(workers) == self.group.size else {}
        # CNTK's workers stand at different places in the data, and have no such entry.
        if "CarriedState" in saved.get("internal_worker_state", {}):
            own.update(saved["internal_worker_state"], ExternalState=saved["external_worker_state"])
        if "Generators" in own:
            pairs = zip(self._draws, own["Generators"], strict=True)
            own["Generators"] = {call: (int(seed), int(offset)) for call, (seed, offset) in pairs}
        parameters = dict(enumerate(self._sender.parameters)) if self._sender else {}
        own["QuantizationResiduals"] = {
            int(key): np.array(array).reshape(parameters[int(key)].storage.array.size)
            for key, array in dict(state.get("QuantizationResiduals", {})).items()
            if int(key) in parameters
        }
        return own

    def go_on_from(self, own: Mapping[str, Any]) -> None:
        """Take up what `own_state` gave, once the model and the learners have been restored."""
        self._has_begun = "Generators" in own
        for call, place in own.get("Generators", {}).items():
            move_generator(call, *place)
        if self._sender:
            self._sender.residuals = own["QuantizationResiduals"]


def _generator(call: Any) -> list[int]:
    attributes = current_attributes(call)
    return [int(attributes["rngSeed"]), int(attributes["rngOffset"])]
