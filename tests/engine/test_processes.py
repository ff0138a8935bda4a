"""Signals, forks and threads."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cntkpy as C
from cntkpy._core.cores import local_place, usable_cores

pytestmark = pytest.mark.cpu


def tagger(width):
    x = C.sequence.input_variable(3)
    return x, C.layers.Recurrence(C.layers.LSTM(width, init=C.glorot_uniform(seed=1)))(x)


def interrupted(work):
    """The work would take minutes, so finishing at all is what is tested."""
    # A process that a shell starts in the background inherits SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_training_step_and_leaves_the_parameters():
    x, weights = C.sequence.input_variable(1), C.parameter((3000, 3000), C.glorot_uniform())
    state = C.layers.Recurrence(lambda h, x: C.reduce_mean(C.times(C.tanh(h + x + np.ones(3000)), weights), 0))(x)
    trainer = C.Trainer(None, C.sequence.last(state), C.sgd([weights], 1))
    trainer.train_minibatch([np.ones((2, 1))])
    before = weights.value
    interrupted(lambda: trainer.train_minibatch([np.ones((50_000, 1))]))
    np.testing.assert_array_equal(weights.value, before)
    assert trainer.train_minibatch([np.ones((2, 1))])


def test_ctrl_c_stops_one_long_kernel():
    interrupted(lambda: C.TensorView(np.zeros(1)).assign_sin_of(np.broadcast_to(1.0, (10**6, 10**6))))
    wide = C.Matrix(np.broadcast_to(1.0, (200, 10**10)))
    interrupted(lambda: wide @ wide.T)
    narrow = C.Matrix(np.broadcast_to(1.0, (2, 10**12)))
    interrupted(lambda: narrow @ narrow.T)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_computes_while_the_parent_does():
    a = C.Matrix(np.ones((200, 200)))
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            a @ a

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        children = []
        for _ in range(5):
            children.append(os.fork())
            if not children[-1]:
                signal.alarm(30)
                os._exit(0 if np.all((a @ a).numpy() == 200) and C.relu([3]).eval() == 3 else 1)
        done.set()
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 5


def test_threads_share_a_function_and_get_the_same_bits():
    x, model = tagger(200)
    random = np.random.default_rng(0)
    batches = [[random.normal(size=(length, 3)) for length in random.integers(1, 9, size)] for size in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.eval, batches * 3))
    for sequences, batch in zip(found, batches * 3, strict=True):
        np.testing.assert_array_equal(np.concatenate(sequences), np.concatenate(model.eval({x: batch})))


def test_an_idle_pool_sleeps():
    script = (
        "import time, numpy, cntkpy as C; a = C.Matrix(numpy.ones((200, 200))); a @ a; time.sleep(0.5); "
        "start = time.process_time(); time.sleep(0.3); print(time.process_time() - start)"
    )
    environment = {**os.environ, "CNTKPY_NUM_THREADS": "4"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) < 0.03


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "max 100000", "a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_pool_keeps_within_the_cgroup_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.delenv("CNTKPY_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    for name, text in {**files, "membership": "0::/a/b"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize(
    ("environment", "own_mask", "place", "cores"),
    [
        ({}, 16, (0, 1), 16),
        ({"MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}, 16, (2, 3), 5),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 8, (1, 2), 8),
        ({"SLURM_LOCALID": "20", "SLURM_STEP_TASKS_PER_NODE": "32(x2),31"}, 16, (20, 32), 1),
    ],
)
def test_ranks_on_a_host_share_its_cores(environment, own_mask, place, cores, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16 if process else own_mask), raising=False)
    assert (local_place(), usable_cores(tmp_path, tmp_path / "membership")) == (place, cores)
