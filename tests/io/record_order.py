"""Records what CNTK 2.7 delivers for random set-ups, for test_recorded_order.py.

Run it from the project's root with CNTK_PYTHON naming a Python that has CNTK 2.7:

    CNTK_PYTHON=/path/to/python python tests/io/record_order.py

That Python runs this file too, so `delivered` must suit Python 3.6.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("recorded_order.json")
SETUPS = 500
STEPS = 14


def draw_setup(number):
    """Only `random.random` is sure to give the same numbers in every Python."""
    uniform = random.Random(number).random

    def between(low, high):
        return low + int(uniform() * (high - low + 1))

    def one_of(*choices):
        return choices[between(0, len(choices) - 1)]

    kind = one_of("ctf", "ctf", "ctf", "cbf", "cbf", "join", "sized", "truncated", "user")
    longest = one_of(1, 4, 9)
    lengths = [between(1, longest) for _ in range(between(1, 60))]
    total = sum(lengths)
    source = one_of({}, {}, {"max_sweeps": between(1, 3)}, {"max_samples": between(1, 3 * total)})
    source.update(
        one_of(
            {"randomize": False},
            {},
            {"randomization_window_in_chunks": between(1, 6)},
            {"randomization_window_in_chunks": between(1, 6)},
            {"randomization_window_in_chunks": 0, "randomization_window_in_samples": between(1, total)},
        )
    )
    source["randomization_seed"] = one_of(0, between(1, 1000))
    workers = one_of(1, 1, 2, 3)
    size = between(1, 40)
    if kind == "truncated":
        source["truncation_length"] = between(1, 5)
        size += workers * source["truncation_length"]
    if kind == "user" and source.get("randomize", True):
        # With several workers, CNTK does not survive a shuffled user deserializer.
        workers = 1
    # When the workers change, CNTK seeks, and then reshuffles without the seed and miscounts after the first sweep.
    warm_steps = one_of(0, 2) if kind not in ("truncated", "user") and 2 * (size + longest) < total else 0
    if warm_steps:
        source["randomization_seed"] = 0
    return {
        "kind": kind,
        "lengths": lengths,
        "other_lengths": [between(kind != "sized", length) for length in lengths[:-1]] + [1],
        "chunk_bytes": one_of(between(1, 100), between(100, 600), 1 << 25),
        "source": source,
        "size": size,
        "workers": workers,
        "warm_steps": warm_steps,
    }


def numbered(lengths):
    """Sequences whose samples count up from 1."""
    return np.split(np.arange(1, sum(lengths) + 1, dtype=np.float32).reshape(-1, 1), np.cumsum(lengths)[:-1])


def write_files(io, setup, folder):
    sequences, kind = numbered(setup["lengths"]), setup["kind"]
    if kind == "cbf":
        streams = [io.StreamInformation("x", 0, "dense", np.float32, (1,))]
        with io.CBFWriter(folder / "first", streams, setup["chunk_bytes"]) as writer:
            writer.write({"x": sequences})
        return
    first, second = [], []
    for key, (sequence, others) in enumerate(zip(sequences, setup["other_lengths"], strict=True)):
        for step, value in enumerate(sequence.ravel()):
            first.append(f"{key} |x {value:.0f}" + " |y 0:1" * (kind == "sized" and step < others) + "\n")
        if key % 7 != 3:
            second[:0] = [f"{key} |y 0:1\n"] * (others + key % 3)
    (folder / "first").write_text("".join(first))
    (folder / "second").write_text("".join(second))


def deserializers(io, setup, folder):
    kind = setup["kind"]
    if kind == "user":
        sequences, step = numbered(setup["lengths"]), 1 + setup["chunk_bytes"] % 9

        class Numbers(io.UserDeserializer):
            def stream_infos(self):
                return [io.StreamInformation("x", 0, "dense", np.float32, (1,))]

            def num_chunks(self):
                return -(-len(sequences) // step)

            def get_chunk(self, chunk_id):
                return {"x": sequences[chunk_id * step : (chunk_id + 1) * step]}

        return [Numbers()]
    if kind == "cbf":
        return [io.CBFDeserializer(str(folder / "first"))]
    other = {"y": io.StreamDef("y", 2, is_sparse=True, defines_mb_size=kind == "sized")}
    streams = io.StreamDefs(x=io.StreamDef("x", 1), **(other if kind == "sized" else {}))
    first = io.CTFDeserializer(str(folder / "first"), streams)
    first["chunkSizeInBytes"] = setup["chunk_bytes"]
    return [first, io.CTFDeserializer(str(folder / "second"), io.StreamDefs(**other))] if kind == "join" else [first]


def delivered(io, setup, folder, samples_of):
    """For each worker and step: the samples, the counts, the end-of-sweep flag and the position."""
    steps = []
    for rank in range(setup["workers"]):
        source = io.MinibatchSource(deserializers(io, setup, folder), **setup["source"])
        for step in range(STEPS):
            workers, own = (setup["workers"], rank) if step >= setup["warm_steps"] else (1, 0)
            minibatch = source.next_minibatch(setup["size"], num_data_partitions=workers, partition_index=own)
            if not minibatch:
                steps.append(None)
                break
            data = minibatch[source.streams.x]
            counts = sorted((info.m_name, each.num_samples, each.num_sequences) for info, each in minibatch.items())
            steps.append([samples_of(data, setup["kind"] == "truncated"), counts])
            # CNTK flags a user deserializer's sweep a minibatch late, and keeps no position for one.
            if setup["kind"] != "user":
                steps[-1] += [bool(data.sweep_end), source.get_checkpoint_state()["minibatchSourcePosition"]]
    return steps


def our_samples(data, truncated):
    samples = [int(sample) for sample in np.concatenate(data.as_sequences()).ravel()]
    return [sum(samples), sum(sample**2 for sample in samples)] if truncated else samples


def checksum(steps):
    return zlib.crc32(json.dumps(steps).encode())


def run_original(folder):
    import cntk

    x = cntk.sequence.input_variable(1)
    copy = x * 1
    sums = [cntk.reduce_sum(each, axis=cntk.Axis.all_axes()) for each in (x, x * x)]

    def samples_of(data, truncated):
        # Converting a minibatch to an array can make CNTK's next one fail, and a cut sequence cannot be converted.
        if truncated:
            return [int(each.eval({x: data})) for each in sums]
        return [int(sample) for sequence in copy.eval({x: data}) for sample in sequence]

    # CNTK crashes or hangs on a few set-ups, which leave no result.
    for number in range(SETUPS):
        if os.fork() == 0:
            signal.alarm(5)
            steps = delivered(cntk.io, draw_setup(number), folder / str(number), samples_of)
            (folder / str(number) / "result").write_text(json.dumps(steps))
            os._exit(0)
        os.wait()


def record():
    from cntkpy import io

    with tempfile.TemporaryDirectory() as name:
        for number in range(SETUPS):
            Path(name, str(number)).mkdir()
            write_files(io, draw_setup(number), Path(name, str(number)))
        subprocess.run([os.environ["CNTK_PYTHON"], __file__, name], check=True)
        paths = [Path(name, str(number), "result") for number in range(SETUPS)]
        results = [json.loads(path.read_text()) if path.exists() else None for path in paths]
    RECORD.write_text(json.dumps([steps and checksum(steps) for steps in results]) + "\n")
    return results


if __name__ == "__main__":
    run_original(Path(sys.argv[1])) if sys.argv[1:] else record()
