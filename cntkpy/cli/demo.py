"""Train a character LSTM on Python's own help text, and let it write some.

Example: cntkpy demo --sweeps 2
"""

import argparse
import math
import re
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import cntkpy as C

SEQUENCE_LENGTH = 64
MINIBATCH_SIZE = 16 * SEQUENCE_LENGTH
HELD_OUT_EVERY = 20
# A slow machine stops early, so that the demo still takes under a minute.
MOST_SECONDS = 40
PROMPT = "The "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sweeps", type=int, default=6, help="passes over the text (default: %(default)s)")


def _help_text() -> str:
    from pydoc_data.topics import topics

    # Some topics repeat others. Tables and headings are drawn with long runs of one character.
    lines = dict.fromkeys(line.strip() for topic in topics.values() for line in topic.splitlines())
    prose = " ".join(line for line in lines if not re.search(r"[-=*]{4}|^\|", line))
    return re.sub(r"\s+", " ", prose.encode("ascii", "ignore").decode())


def _write_ctf(path: Path, codes: list[int], starts: list[int]) -> None:
    """A sequence for each start, whose lines pair a character with the next one."""
    with path.open("w") as file:
        for start in starts:
            steps = range(start, start + SEQUENCE_LENGTH)
            file.writelines(f"{start} |char {codes[i]}:1 |next {codes[i + 1]}:1\n" for i in steps)


def _reader(path: Path, classes: int, sweeps: int) -> Any:
    stream = C.io.StreamDef
    streams = C.io.StreamDefs(char=stream(shape=classes, is_sparse=True), next=stream(shape=classes, is_sparse=True))
    return C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), max_sweeps=sweeps)


def _sample(model: C.Function, alphabet: list[str], length: int) -> str:
    """Each call feeds one more character, and carries on from the state that the last one left."""
    random, predict, text = np.random.default_rng(0), C.softmax(model / 0.6), PROMPT
    for _ in range(length):
        is_start = text == PROMPT
        codes = [alphabet.index(character) for character in (text if is_start else text[-1])]
        chances = predict.eval((C.Value.one_hot([codes], len(alphabet)), [is_start]))[0][-1].astype(float)
        text += alphabet[random.choice(len(alphabet), p=chances / chances.sum())]
    return text


def run(options: argparse.Namespace) -> None:
    if options.sweeps < 1:
        raise ValueError(f"--sweeps must be at least 1, not {options.sweeps}")
    text = _help_text()
    alphabet = sorted(set(text))
    codes = list(map({character: code for code, character in enumerate(alphabet)}.__getitem__, text))
    starts = range(0, len(codes) - SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    held_out, training = list(starts[::HELD_OUT_EVERY]), [x for i, x in enumerate(starts) if i % HELD_OUT_EVERY]

    char, following = (C.sequence.input_variable(len(alphabet), is_sparse=True) for _ in range(2))
    layers = [C.layers.Embedding(48), C.layers.Recurrence(C.layers.LSTM(256)), C.layers.Dense(len(alphabet))]
    model = C.layers.Sequential(layers)(char)
    loss = C.cross_entropy_with_softmax(model, following)
    sweep_size = len(training) * SEQUENCE_LENGTH
    rates = C.learning_parameter_schedule([0.006] * 3 + [0.001], epoch_size=options.sweeps * sweep_size // 4)
    learner = C.adam(model.parameters, rates, 0.9, variance_momentum=0.99, minibatch_size=C.learners.IGNORE)
    trainer = C.Trainer(model, (loss, loss), learner)

    with tempfile.TemporaryDirectory() as folder:
        train_file, test_file = Path(folder, "train.ctf"), Path(folder, "test.ctf")
        _write_ctf(train_file, codes, training)
        _write_ctf(test_file, codes, held_out)
        print(f"Wrote {sweep_size:,} characters of Python's help text to a CTF file.")
        reader = _reader(train_file, len(alphabet), options.sweeps)
        streams, deadline = {char: reader.streams.char, following: reader.streams.next}, time.monotonic() + MOST_SECONDS
        with tqdm(total=options.sweeps * sweep_size, desc="Training", unit=" characters", unit_scale=True) as bar:
            while time.monotonic() < deadline and trainer.train_minibatch(
                reader.next_minibatch(MINIBATCH_SIZE, streams)
            ):
                bar.set_postfix_str(f"loss {trainer.previous_minibatch_loss_average:.2f}", refresh=False)
                bar.update(trainer.previous_minibatch_sample_count)
        reader = _reader(test_file, len(alphabet), 1)
        streams = {char: reader.streams.char, following: reader.streams.next}
        held_out_loss = trainer.test_minibatch(reader.next_minibatch(len(held_out) * SEQUENCE_LENGTH, streams))

    print(f"Held-out loss: {held_out_loss:.3f} nats a character (guessing: {math.log(len(alphabet)):.3f})")
    print("Sample:", textwrap.indent(textwrap.fill(_sample(model, alphabet, 300), 76), "    "), sep="\n")
