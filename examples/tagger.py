"""Marks the places and days in travel requests, with a `training_session`. Run it with `cntkpy run tagger.py`.

Whether a town is where a trip starts or where it ends shows only in the words around it.
"""

import os
import tempfile

import cntk as C
import numpy as np

TOWNS, DAYS = ["ghent", "lyon", "oslo", "porto", "riga", "turin"], ["monday", "friday", "today"]
FILLERS = {"START": TOWNS, "END": TOWNS, "DAY": DAYS}
PATTERNS = ["trains from START to END", "to END from START on DAY", "START is where i leave", "END is my goal for DAY"]
WORDS = sorted(set(" ".join(PATTERNS + TOWNS + DAYS).split()) - set(FILLERS))
TAGS = ["-", "START", "END", "DAY"]
random = np.random.RandomState(0)


def requests(path, count, **options):
    """Writes requests in CNTK's text format, and opens the file."""
    with open(path, "w") as file:
        for number in range(count):
            for slot in random.choice(PATTERNS).split():
                word, tag = (random.choice(FILLERS[slot]), slot) if slot in FILLERS else (slot, "-")
                print(f"{number} |word {WORDS.index(word)}:1 |tag {TAGS.index(tag)}:1", file=file)
    streams = C.io.StreamDefs(
        words=C.io.StreamDef("word", len(WORDS), is_sparse=True), tags=C.io.StreamDef("tag", len(TAGS), is_sparse=True)
    )
    return C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), **options)


words, tags = C.sequence.input_variable(len(WORDS), is_sparse=True), C.sequence.input_variable(len(TAGS))
both_ways = C.layers.Recurrence(C.layers.LSTM(16)), C.layers.Recurrence(C.layers.LSTM(16), go_backwards=True)
scores = C.layers.Sequential([C.layers.Embedding(12), both_ways, C.splice, C.layers.Dense(len(TAGS))])(words)

criterion = C.cross_entropy_with_softmax(scores, tags), C.classification_error(scores, tags)
learner = C.momentum_sgd(scores.parameters, lr=2, momentum=0.8, gradient_clipping_threshold_per_sample=1)
trainer = C.Trainer(scores, criterion, learner, C.logging.ProgressPrinter(tag="Training", num_epochs=5))
with tempfile.TemporaryDirectory() as folder:
    source = requests(os.path.join(folder, "train.ctf"), 400)
    test = C.TestConfig(requests(os.path.join(folder, "test.ctf"), 100, max_sweeps=1))
    inputs = {words: source.streams.words, tags: source.streams.tags}
    C.training_session(
        trainer, source, 50, inputs, progress_frequency=2000, max_samples=10000, test_config=test
    ).train()

request = ["to", "oslo", "from", "riga", "on", "friday"]
[found] = scores.eval(C.Value.one_hot([[WORDS.index(word) for word in request]], len(WORDS)))
print(*(f"{request[place]}/{TAGS[tag]}" for place, tag in enumerate(found.argmax(axis=1))))
