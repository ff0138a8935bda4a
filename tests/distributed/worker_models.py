"""Small models and data for the checks that run under mpiexec. In float64, sums in another order agree closely."""

from types import SimpleNamespace

import numpy as np

import cntkpy as C

WORDS, CLASSES = 40, 3
LEARNERS = {
    "sgd": lambda parameters: C.sgd(parameters, C.learning_parameter_schedule([0.3, 0.1], epoch_size=40)),
    "momentum": lambda parameters: C.momentum_sgd(parameters, 0.2, 0.8),
    "adam": lambda parameters: C.adam(parameters, 0.02, 0.9, gradient_clipping_threshold_per_sample=0.5),
    "adadelta": lambda parameters: C.adadelta(parameters, 1),
    "noisy": lambda parameters: C.sgd(
        parameters, 0.1, gaussian_noise_injection_std_dev=0.01, l1_regularization_weight=1e-3
    ),
}


def network(kind, seed=1, width=8):
    """`kind` is dense, sparse, gather, recurrent or dropout."""
    C.cntk_py.set_fixed_random_seed(1)
    with C.default_options(dtype=np.float64, init=C.glorot_uniform(seed=seed)):
        variable = C.sequence.input_variable if kind == "recurrent" else C.input_variable
        x = variable(() if kind == "gather" else WORDS, is_sparse=kind in ("sparse", "recurrent"))
        y = variable(CLASSES)
        if kind == "gather":
            hidden = C.gather(C.parameter((WORDS, width), C.glorot_uniform(seed=seed), np.float64), x)
        else:
            hidden = C.layers.Embedding(width)(x)
        if kind == "recurrent":
            hidden = C.layers.Recurrence(C.layers.LSTM(width))(hidden)
        hidden = C.layers.Dense(width, C.tanh)(hidden)
        scores = C.layers.Dense(CLASSES)(C.dropout(hidden, 0.3, seed=5) if kind == "dropout" else hidden)
    criterion = C.combine(C.cross_entropy_with_softmax(scores, y), C.classification_error(scores, y))
    return SimpleNamespace(kind=kind, x=x, y=y, scores=scores, criterion=criterion, parameters=scores.parameters)


def trainer_of(net, learner="momentum", wrap=C.data_parallel_distributed_learner, writers=None):
    local = LEARNERS[learner](net.parameters)
    return C.Trainer(net.scores, net.criterion, wrap(local) if wrap else local, writers)


def sentences(count, seed, longest=1):
    random = np.random.default_rng(seed)
    return [random.integers(WORDS, size=random.integers(1, longest + 1)) for _ in range(count)]


def fed(net, words):
    if not words:
        return {}
    labels = [np.eye(CLASSES)[np.cumsum(each) % CLASSES] for each in words]
    if net.kind == "recurrent":
        return {net.x: C.Value.one_hot([each.tolist() for each in words], WORDS, np.float64), net.y: labels}
    flat = np.concatenate(words)
    x = {"sparse": C.Value.one_hot(flat, WORDS, np.float64), "gather": flat * 1.0}.get(net.kind, np.eye(WORDS)[flat])
    return {net.x: x, net.y: np.concatenate(labels)}


def write_text(path, count, longest):
    lines = [
        f"{number} |x {word}:1 |y {' '.join(map(str, np.eye(CLASSES, dtype=int)[total % CLASSES]))}\n"
        for number, words in enumerate(sentences(count, 0, longest))
        for word, total in zip(words, np.cumsum(words), strict=True)
    ]
    path.write_text("".join(lines))


def text_source(net, path, chunk_bytes=None, **options):
    streams = C.io.StreamDefs(x=C.io.StreamDef("x", WORDS, is_sparse=True), y=C.io.StreamDef("y", CLASSES))
    deserializer = C.io.CTFDeserializer(path, streams)
    if chunk_bytes:
        deserializer["chunkSizeInBytes"] = chunk_bytes
    source = C.io.MinibatchSource(deserializer, **options)
    return source, {net.x: source.streams.x, net.y: source.streams.y}


def values(net):
    return np.concatenate([parameter.value.ravel() for parameter in net.parameters])


def assert_same_model(net, other):
    np.testing.assert_allclose(values(net), values(other), rtol=1e-9, atol=1e-11)


class Recorder(C.logging.ProgressWriter):
    """Keeps each update and summary as a row of numbers."""

    def __init__(self):
        super().__init__(1, test_freq=1, distributed_freq=1)
        self.rows, self.syncs = [], []

    def on_write_training_update(self, samples, updates, loss, metric):
        self.rows.append([0, samples[1], updates[1], loss[1], metric[1]])

    def on_write_training_summary(self, samples, updates, number, loss, metric, milliseconds):
        self.rows.append([1, samples, updates, loss, metric])

    def on_write_test_summary(self, samples, updates, number, metric, milliseconds):
        self.rows.append([2, samples, updates, 0, metric])

    def on_write_distributed_sync_update(self, samples, updates, metric):
        self.syncs.append(samples[1] - samples[0])


def resumable(folder, name, limit, wrap=C.data_parallel_distributed_learner, session=C.TrainingSession):
    """Train on the sentences until `limit`, from the checkpoint `name` if there is one. Without a name, save none."""
    net = network("recurrent")
    source, inputs = text_source(net, folder / "sentences.ctf")
    saving = name and C.CheckpointConfig(folder / name, (4, C.DataUnit.minibatch))

    class Limited(session):
        def on_minibatch_end(self):
            super().on_minibatch_end()
            return trainer.total_number_of_units_seen(C.DataUnit.minibatch) < limit

    trainer = trainer_of(net, "adam", wrap)
    Limited(trainer, source, 30, inputs, 10**6, None, saving, None, None).train()
    return net
