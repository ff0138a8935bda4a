import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_cases import LEARNERS, RECORD, checkpointed_session, counting_source, regression, steps

import cntkpy as C
from cntkpy._formats import dictionary

RECORDED = Path(RECORD).parent


def counter():
    """A trainer whose parameter and sample count both go up by one in each step."""
    x, w = C.input_variable(1), C.parameter(2000)
    return C.Trainer(None, x * w, C.momentum_sgd([w], 1, 0)), w


def saved_at(path, count):
    trainer, _ = counter()
    for _ in range(count):
        trainer.train_minibatch([[-1]])
    trainer.save_checkpoint(path, {"count": count})


def restored_count(path):
    trainer, w = counter()
    count = trainer.restore_from_checkpoint(path)["count"]
    assert w.value[0] == trainer.total_number_of_samples_seen == count
    return count


def test_session_goes_on_bit_for_bit(tmp_path):
    whole = checkpointed_session(C, tmp_path, None, 32)
    for limit in (12, 20, 32, 32):
        in_parts = checkpointed_session(C, tmp_path, tmp_path / "new" / "run", limit)
    assert in_parts == whole


# CNTK does not save how far a Dropout layer has drawn, so its resumed run is not its uninterrupted one.
@pytest.mark.parametrize(("name", "run"), [("cntk.model", "resumed"), ("cntkpy.model", "uninterrupted")])
def test_checkpoints_of_cntk_and_of_the_first_release_go_on_as_cntk_does(name, run, tmp_path):
    for suffix in ("", ".ckp"):
        shutil.copy(RECORDED / (name + suffix), tmp_path)
    assert dictionary.load(tmp_path / f"{name}.ckp")["Learners"][0]["sample_count"] == 12
    found = checkpointed_session(C, tmp_path, tmp_path / name, 32, seed=77)
    np.testing.assert_allclose(found, json.loads(Path(RECORD).read_text())[run], rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("learner", ["sgd", "nesterov", "adagrad", "adadelta", "fsadagrad", "block"])
def test_learner_state_survives_the_file(learner, tmp_path, monkeypatch):
    def block(C, parameters, rate, **options):
        return C.block_momentum_distributed_learner(C.momentum_sgd(parameters, rate, 0.5, **options), 6, 20)

    monkeypatch.setitem(LEARNERS, "block", block)
    first, second = (regression(C, learner, "by_sweeps", "float64", is_sparse=True) for _ in range(2))
    steps(*first, range(3))
    first[0].save_checkpoint(tmp_path / "run")
    steps(*second, [5, 6])
    second[0].restore_from_checkpoint(tmp_path / "run")
    assert steps(*first, range(3, 9)) == steps(*second, range(3, 9))


def test_recurrent_state_is_carried_over_a_checkpoint(tmp_path):
    def trainer():
        x, w = C.sequence.input_variable(1), C.parameter(1, init=1)
        return C.Trainer(None, C.layers.Recurrence(C.plus)(x * w), C.sgd([w], 0.125))

    first, second, data = trainer(), trainer(), [np.ones((2, 1), np.float32)]
    first.train_minibatch(data)
    first.save_checkpoint(tmp_path / "run")
    second.restore_from_checkpoint(tmp_path / "run")
    for each in (first, second):
        each.train_minibatch((data, [False]))
        assert each.previous_minibatch_loss_average == 2 + 1.5 * (1 - 0.125 * 1.5)


def test_external_state_and_the_model_file(tmp_path):
    trainer, x, _ = regression(C, "sgd", "plain")
    state = {"text": "é", "numbers": [-1, 2**40, 0.1, True, None], "inner": {"array": np.eye(2)}}
    trainer.save_checkpoint(tmp_path / "run", state)
    restored = trainer.restore_from_checkpoint(tmp_path / "run")
    np.testing.assert_equal(restored, state)
    restored["inner"]["array"] += 1
    model = C.combine(C.load_model(tmp_path / "run").outputs[0])
    np.testing.assert_equal(model.eval(np.eye(5)), trainer.model.eval({x: np.eye(5)}))
    with pytest.raises(TypeError, match="cannot be saved"):
        trainer.save_checkpoint(tmp_path / "run", {"code": print})
    assert sorted(os.listdir(tmp_path)) == ["run", "run.ckp"]


def test_session_resumes_from_the_last_numbered_checkpoint_and_saves_the_end(tmp_path):
    def run(limit, **options):
        trainer, source = counter()[0], counting_source(C, tmp_path)
        config = C.CheckpointConfig(tmp_path / "run", **options)
        streams = {trainer.loss_function.arguments[0]: source.streams.x}
        C.training_session(trainer, source, 1, streams, max_samples=limit, checkpoint_config=config).train()
        return trainer.total_number_of_samples_seen

    run(11, frequency=1, preserve_all=True)
    (tmp_path / "run").unlink()
    assert run(0) == 11
    run(13, frequency=(1, C.DataUnit.sweep))
    assert run(0) == 13
    run(15, frequency=1, preserve_all=True)
    assert run(0) == 15


KILLED_SAVE = """
import os, signal, sys
from test_checkpoints import saved_at

def deadly(function):
    def call(*arguments):
        calls.append(function)
        if len(calls) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return call

calls = []
os.replace = deadly(os.replace)
for step in range(1, 6):
    if not (child := os.fork()):
        saved_at(f"{sys.argv[1]}/{step}/run", 2)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills forked processes")
def test_kill_at_each_stage_leaves_a_matching_pair(tmp_path):
    paths = [tmp_path / str(step) / "run" for step in range(1, 6)]
    for path in paths:
        saved_at(path, 1)
    folders = os.pathsep.join([str(Path(__file__).parent), str(Path(C.__file__).parents[1])])
    command = [sys.executable, "-W", "ignore", "-c", KILLED_SAVE, tmp_path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders}, text=True)
    assert output.split() == [str(-signal.SIGKILL)] * 4 + ["0"]
    assert list(map(restored_count, paths)) == [1, 1, 2, 2, 2]
    for path in paths:
        saved_at(path, 3)
        assert restored_count(path) == 3
        assert sorted(file.name for file in path.parent.glob("run*")) == ["run", "run.ckp"]


@pytest.mark.parametrize("failing", [1, 2])
def test_full_disk_leaves_the_previous_checkpoint(failing, tmp_path, monkeypatch):
    saved_at(tmp_path / "run", 1)
    calls = []

    def sync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        saved_at(tmp_path / "run", 2)
    assert restored_count(tmp_path / "run") == 1
    assert sorted(os.listdir(tmp_path)) == ["run", "run.ckp"]


def test_folder_is_no_checkpoint(tmp_path):
    with pytest.raises(OSError, match="not a regular file"):
        saved_at(tmp_path, 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        restored_count(tmp_path / "absent")


@pytest.mark.parametrize("fault", ["other learner", "other model", "cut", "model as state"])
def test_failed_restore_changes_nothing(fault, tmp_path):
    path, saver = tmp_path / "run", regression(C, "momentum" if fault == "other learner" else "adam", "plain")
    steps(*saver, range(5))
    saver[0].save_checkpoint(path)
    if fault == "other model":
        (C.parameter(3) * 2).save(path)
    elif fault != "other learner":
        Path(f"{path}.ckp").write_bytes(Path(f"{path}.ckp").read_bytes()[:-9] if fault == "cut" else path.read_bytes())
    restorer, witness = regression(C, "adam", "plain"), regression(C, "adam", "plain")
    steps(*restorer, range(2)), steps(*witness, range(2))
    with pytest.raises(dictionary.ModelFileError, match="run"):
        restorer[0].restore_from_checkpoint(path)
    assert steps(*restorer, range(2, 5)) == steps(*witness, range(2, 5))


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    run, path = regression(C, "adadelta", "by_samples", is_sparse=True), tmp_path_factory.mktemp("damaged") / "run"
    steps(*run, range(3))
    run[0].save_checkpoint(path)
    return run, path, Path(f"{path}.ckp").read_bytes()


@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255))
def test_damaged_state_is_refused_or_usable(saved_run, place, byte):
    run, path, data = saved_run
    damaged = bytearray(data)
    damaged[int(place * len(data))] = byte
    Path(f"{path}.ckp").write_bytes(damaged)
    try:
        run[0].restore_from_checkpoint(path)
    except dictionary.ModelFileError as error:
        assert "run.ckp" in str(error)
    assert len(steps(*run, [3])) == 13
