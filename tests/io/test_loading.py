"""Which chunks are loaded, when, and by whom."""

import os
import subprocess
import sys
import threading
import weakref

import pytest
from reading import counting_file, dense, drain, flat, numbers, text_file

from cntkpy import io
from cntkpy.io.ctf import TextCorpus


@pytest.fixture
def loads(monkeypatch):
    """Each load of a text chunk: its number, its thread and a weak reference to its values."""
    record, load = [], TextCorpus.load

    def watched(corpus, number):
        chunk = load(corpus, number)
        record.append((number, threading.current_thread(), weakref.ref(chunk.columns[0].rows)))
        return chunk

    monkeypatch.setattr(TextCorpus, "load", watched)
    return record


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("order", [{"randomize": False}, {"randomization_window_in_chunks": 4}])
def test_a_sweep_loads_each_chunk_once_and_holds_about_a_window(tmp_path, loads, order, joined):
    parts = [counting_file(tmp_path, [1] * 400, chunkSizeInBytes=160)]
    parts += [text_file(tmp_path, "|y 1\n" * 400, {"y": dense(1)}, "other", chunkSizeInBytes=50)] * joined
    source = io.MinibatchSource(parts, max_sweeps=1, **order)
    while source.next_minibatch(3):
        assert sum(values() is not None for *_, values in list(loads)) <= 7 * len(parts)
    assert sorted(number for number, *_ in loads) == sorted([*range(40)] * len(parts))


@pytest.mark.parametrize(("window", "keep"), [(128, False), (2, True)])
def test_data_that_stays_in_memory_is_loaded_once(tmp_path, loads, window, keep):
    deserializer = counting_file(tmp_path, [1] * 100, chunkSizeInBytes=160, keepDataInMemory=keep)
    drain(io.MinibatchSource(deserializer, max_sweeps=3, randomization_window_in_chunks=window), 7)
    assert len(loads) == 10


def test_a_worker_loads_only_its_chunks(tmp_path, loads):
    source = io.MinibatchSource(counting_file(tmp_path, [1] * 120, chunkSizeInBytes=160), max_sweeps=1)
    own = flat(drain(source, 9, 3, 1))
    assert sorted(number for number, *_ in loads) == sorted({sample // 10 for sample in own}) and len(loads) == 4


def test_a_long_sequence_is_not_loaded_again_for_each_piece(tmp_path, loads):
    deserializer = counting_file(tmp_path, [200] + [2] * 100, chunkSizeInBytes=64)
    drain(io.MinibatchSource(deserializer, max_sweeps=1, truncation_length=2, randomize=False), 4)
    assert [number for number, *_ in loads].count(0) == 1


def test_threads_can_be_turned_off(tmp_path, loads):
    deserializer = counting_file(tmp_path, [1] * 100, chunkSizeInBytes=160)
    drain(io.MinibatchSource(deserializer, max_sweeps=1, multithreaded_deserializer=False), 7)
    assert {thread for _, thread, _ in loads} == {threading.current_thread()}


def test_an_abandoned_source_frees_its_chunks_at_once(tmp_path, loads):
    source = io.MinibatchSource(counting_file(tmp_path, [1] * 10))
    minibatch = source.next_minibatch(5)
    del source
    assert loads[0][2]() is None and len(numbers(minibatch)) == 5


SLOW_SOURCE = """
import os, sys, threading, time
from cntkpy import io
from cntkpy.io.ctf import TextCorpus

parent, load, started = os.getpid(), TextCorpus.load, threading.Event()
def slow_load(corpus, number):
    if number and os.getpid() == parent:
        started.set()
        time.sleep(0.3)
    return load(corpus, number)
TextCorpus.load = slow_load

deserializer = io.CTFDeserializer(sys.argv[1], {"x": io.StreamDef("x", 1)})
deserializer["chunkSizeInBytes"] = 16
source = io.MinibatchSource(deserializer, max_sweeps=1, randomization_window_in_chunks=1000)
source._batcher.corpus.retain(source._batcher.timeline.nearby_chunks(1, 0)[0])
assert started.wait(20)
if os.fork() == 0:
    print(int(source.next_minibatch(1000)[source["x"]].asarray().sum()))
else:
    assert os.wait()[1] == 0
"""


def test_a_child_reads_on_and_the_parent_exits_with_loads_pending(tmp_path):
    # Finishing the queue, or waiting in the child for the parent's threads, would pass the timeout.
    deserializer = counting_file(tmp_path, [1] * 1000)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SLOW_SOURCE, deserializer["file"]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, env=environment)
    assert (result.returncode, result.stdout, result.stderr) == (0, "499500\n", "")
