"""The slot tagger: Embedding(150), LSTM(300), Dense(129), momentum 0.9, rate 0.02 a sample, minibatches of 70 words."""

import itertools
import os

import numpy as np

from workloads import cntk_api
from workloads.networks import padded

WORDS, SLOTS, MINIBATCH = 943, 129, 70


def tagger(C):
    words = C.sequence.input_variable(WORDS, is_sparse=True)
    slots = C.sequence.input_variable(SLOTS, is_sparse=True)
    layers = [C.layers.Embedding(150), C.layers.Recurrence(C.layers.LSTM(300)), C.layers.Dense(SLOTS)]
    model = C.layers.Sequential(layers)(words)
    criterion = C.cross_entropy_with_softmax(model, slots), C.classification_error(model, slots)
    learner = C.momentum_sgd(model.parameters, C.learning_parameter_schedule_per_sample(0.02), C.momentum_schedule(0.9))
    return words, slots, C.Trainer(model, criterion, [learner])


def sentences():
    """Twenty minibatches of sentences as long as those of ATIS, each a pair of word and slot numbers."""
    random, minibatches = np.random.RandomState(0), []
    for _ in range(20):
        lengths = random.randint(5, 23, MINIBATCH)
        lengths = lengths[np.cumsum(lengths) <= MINIBATCH]
        minibatches.append([[random.randint(size, size=n).tolist() for n in lengths] for size in (WORDS, SLOTS)])
    return minibatches


def step(peer):
    if peer == "torch":
        return torch_step()
    if peer == "jax":
        return jax_step()
    C = cntk_api(peer)
    words, slots, trainer = tagger(C)
    data = [{words: C.Value.one_hot(x, WORDS), slots: C.Value.one_hot(y, SLOTS)} for x, y in sentences()]
    minibatches = itertools.cycle(data)
    return lambda: trainer.train_minibatch(next(minibatches))


def torch_step():
    import torch

    from workloads.networks_torch import Tagger, sequence_minibatch, stepper

    model = Tagger("LSTM", 300, 1, 1)
    ordered = [[sorted(map(np.array, part), key=len, reverse=True) for part in pair] for pair in sentences()]
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, fused=True)
    return stepper(model, [optimizer], [sequence_minibatch(x, y) for x, y in ordered])


def jax_step():
    """Every minibatch is padded to its own shape, each of which is compiled once."""
    from workloads import networks_jax as jax

    minibatches = [tuple(padded(list(map(np.array, part)), -1) for part in pair) for pair in sentences()]
    train = jax.stepper(*jax.tagger("LSTM", 300, 1, 1), jax.MOMENTUM, minibatches)
    for _ in minibatches:
        train()
    return train


def minibatches_of(C, path, words, slots, size, **options):
    streams = C.io.StreamDefs(words=C.io.StreamDef("S0", WORDS, True), slots=C.io.StreamDef("S2", SLOTS, True))
    source = C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), **options)
    return iter(lambda: source.next_minibatch(size, {words: source.streams.words, slots: source.streams.slots}), {})


def whole_run(peer, folder):
    """From building the network to its test error after four sweeps."""
    C = cntk_api(peer)

    def run():
        words, slots, trainer = tagger(C)
        for minibatch in minibatches_of(
            C, os.path.join(folder, "atis.train.ctf"), words, slots, MINIBATCH, max_sweeps=4
        ):
            trainer.train_minibatch(minibatch)
        test = next(minibatches_of(C, os.path.join(folder, "atis.test.ctf"), words, slots, 10**5, max_sweeps=1))
        assert trainer.test_minibatch(test) <= 0.035

    return run
