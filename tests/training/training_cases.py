"""Runs that both cntkpy and CNTK 2.7 can make. As a script under the latter, this writes to recorded/."""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import tempfile

import numpy as np
import scipy.sparse as sp

RECORD = os.path.join(os.path.dirname(os.path.abspath(__file__)), "recorded", "training.json")

# Each takes the package, the parameters, the rate and further options.
LEARNERS = {
    "sgd": lambda C, p, r, **k: C.sgd(p, r, **k),
    "momentum": lambda C, p, r, **k: C.momentum_sgd(p, r, 0.8, **k),
    "momentum_late": lambda C, p, r, **k: C.momentum_sgd(p, r, C.momentum_schedule([0, 0.7], 6), False, **k),
    "nesterov": lambda C, p, r, **k: C.nesterov(p, r, C.momentum_as_time_constant_schedule([9, 4], 10), **k),
    "nesterov_summing": lambda C, p, r, **k: C.nesterov(p, r, 0.3, unit_gain=False, **k),
    "adagrad": lambda C, p, r, **k: C.adagrad(p, r, **k),
    "adagrad_plain": lambda C, p, r, **k: C.adagrad(p, r, need_ave_multiplier=False, **k),
    "adadelta": lambda C, p, r, **k: C.adadelta(p, r, rho=0.7, epsilon=1e-2, **k),
    "fsadagrad": lambda C, p, r, **k: C.fsadagrad(p, r, 0.8, **k),
    "fsadagrad_late": lambda C, p, r, **k: C.fsadagrad(p, r, C.momentum_schedule([0, 0.5], 6), False, 0.9, **k),
    "adam": lambda C, p, r, **k: C.adam(p, r, 0.9, **k),
    "adamax": lambda C, p, r, **k: C.adam(p, r, C.momentum_schedule(0.8, None, 2), False, 0.9, adamax=True, **k),
    "rmsprop": lambda C, p, r, **k: C.rmsprop(p, r, 0.8, 1.5, 0.6, 0.025, 0.006, **k),
    "rmsprop_plain": lambda C, p, r, **k: C.rmsprop(p, r, 0.5, 1.2, 0.7, np.inf, 1e-8, False, **k),
}
OPTIONS = {
    "plain": lambda C: (0.2, {}),
    "by_samples": lambda C: ([(2, 0.2), (1, 0.05)], {"minibatch_size": 3, "epoch_size": 4}),
    "by_sweeps": lambda C: (C.learning_parameter_schedule_per_sample([0.05, 0.02, 0.04]), {}),
    "mean": lambda C: (0.2, {"minibatch_size": 0, "gradient_clipping_threshold_per_sample": 0.4}),
    "mean_sized": lambda C: (C.learning_parameter_schedule(0.2, 2), {"minibatch_size": 0, L1: 0.1, L2: 0.1}),
    "mean_legacy": lambda C: (C.learning_rate_schedule(0.1, C.UnitType.sample), {"use_mean_gradient": True}),
    "clipped": lambda C: (0.2, {"gradient_clipping_threshold_per_sample": 0.2, L1: 0.1}),
    "normed": lambda C: (
        0.2,
        {"gradient_clipping_threshold_per_sample": 0.7, "gradient_clipping_with_truncation": False},
    ),
    "decayed": lambda C: (0.2, {L2: 0.3}),
    "noisy": lambda C: (0.2, {NOISE: C.learning_parameter_schedule([0.05, 0, 0.1], epoch_size=6)}),
}
L1, L2, NOISE = "l1_regularization_weight", "l2_regularization_weight", "gaussian_noise_injection_std_dev"
# The learners, and the options, with which CNTK gives sound steps for sparse gradients.
SPARSE_LEARNERS = [name for name in LEARNERS if not name.startswith(("nesterov", "fsadagrad", "adam", "rmsprop"))]
SPARSE_OPTIONS = [name for name in OPTIONS if name not in ("mean_sized", "decayed")]
LEARNER_CASES = [
    (learner, option, dtype, storage)
    for (i, learner), (j, option) in itertools.product(enumerate(LEARNERS), enumerate(OPTIONS))
    for dtype in ("float32", "float64")
    for storage in ("dense", "sparse")
    if storage == "dense" or (learner in SPARSE_LEARNERS and option in SPARSE_OPTIONS)
    if option == "plain" or (i + j + (storage == "dense") + (dtype == "float32")) % 2
]


def reset_seeds(C, seed):
    (C.cntk_py.reset_random_seed if C.__name__ == "cntk" else C._graph.initial_values.seeds.reset)(seed)


def regression(C, learner, option, dtype="float32", is_sparse=False):
    """A trainer of a small linear model, and its inputs."""
    dtype, random = getattr(np, dtype), np.random.RandomState(1)
    x, y = C.input_variable(5, dtype, is_sparse=is_sparse), C.input_variable(2, dtype)
    w, b = (C.parameter(init=random.uniform(-1, 1, shape).astype(dtype), dtype=dtype) for shape in [(5, 2), 2])
    rate, options = OPTIONS[option](C)
    reset_seeds(C, 5)
    z = C.times(x, w) + b
    return C.Trainer(z, C.squared_error(z, y), LEARNERS[learner](C, [w, b], rate, **options)), x, y


def steps(trainer, x, y, numbers):
    """Train on numbered minibatches of changing size, and give the loss of each and then the parameters."""
    losses = []
    for number in numbers:
        random, size = np.random.RandomState(number), [4, 3, 3, 1, 4, 2, 2][number % 7]
        rows = random.uniform(0.5, 1.5, (size, 5)).astype(x.dtype)
        if number:
            rows[:, random.permutation(5)[:3]] = 0
        data = {x: sp.csr_matrix(rows) if x.is_sparse else rows, y: random.normal(size=(size, 2)).astype(x.dtype)}
        trainer.train_minibatch(data, is_sweep_end=number % 3 == 1)
        losses.append(trainer.previous_minibatch_loss_average)
    return losses + [float(number) for p in trainer.model.parameters for number in p.value.ravel()]


def learner_run(C, learner, option, dtype, storage):
    return steps(*regression(C, learner, option, dtype, storage == "sparse"), range(7))


def counting_source(C, folder, **options):
    path = os.path.join(folder, "counts.ctf")
    with open(path, "w") as file:
        file.writelines(f"|x {i / 8}\n" for i in range(10))
    return C.io.MinibatchSource(C.io.CTFDeserializer(path, C.io.StreamDefs(x=C.io.StreamDef("x", 1))), **options)


def session_log(C, folder, period, unit="sample", goes_on=True, **printing):
    x, w = C.input_variable(1), C.parameter(1)
    learner = C.momentum_sgd([w], C.learning_parameter_schedule([0.25, 0.125], 4, 9), C.momentum_schedule([0.5, 0.25]))
    trainer = C.Trainer(None, (C.squared_error(x, w), C.greater(x, w)), learner, C.logging.ProgressPrinter(**printing))
    frequency = period and (period, getattr(C.DataUnit, unit))
    source, validation, test = (counting_source(C, folder, **k) for k in ({}, {"max_sweeps": 1}, {"max_sweeps": 1}))

    def callback(index, error, samples, minibatches):
        print("validated", index, round(error, 5), samples, minibatches)
        return goes_on

    C.training_session(
        trainer,
        source,
        C.minibatch_size_schedule([4, 3], 10),
        {x: source.streams.x},
        frequency,
        30 if unit == "sweep" else 25,
        cv_config=C.CrossValidationConfig(validation, frequency, C.minibatch_size_schedule([2, 4], 3), callback, 7),
        test_config=C.TestConfig(test, 6),
    ).train()


def fed_printer_log(C, folder, **printing):
    printer = C.logging.ProgressPrinter(**printing)
    for with_metric in (True, False):
        for number in range(1, 8):
            printer.update(1 / number, number % 4, 0.1 * number if with_metric else None)
        print(round(printer.avg_loss_since_start(), 6), printer.samples_since_last, printer.total_updates)
        print(np.round(printer.epoch_summary(with_metric) or (), 6).tolist(), printer.epochs)
    printer.log("a note")
    printer.end_progress_print("the end")
    if printer.logfilename:
        with open(printer.logfilename) as file:
            print(file.read())


def fitting_log(C, folder):
    random = np.random.RandomState(0)
    data = random.normal(size=(22, 3)).astype("f"), np.eye(2, dtype="f")[random.randint(2, size=22)]
    x, y = C.input_variable(3), C.input_variable(2)
    model = C.layers.Dense(2, init=C.glorot_uniform(seed=1))
    C.logging.log_number_of_parameters(model)
    z = model(x)
    C.logging.log_number_of_parameters(z, 1)
    criterion = C.combine([C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)])
    summaries = C.logging.TrainingSummaryProgressCallback(1, lambda *figures: print(np.round(figures, 3).tolist()))
    for options in (
        {"max_epochs": 2},
        {"epoch_size": 10, "max_epochs": 3, "callbacks": [C.logging.ProgressPrinter(2)]},
        {"max_samples": 9, "progress_frequency": 5, "callbacks": [C.logging.ProgressPrinter(0), summaries]},
        {"max_samples": 30, "callbacks": [C.TestConfig(data, 5, criterion=criterion)]},
    ):
        history = criterion.train(data, 4, parameter_learners=[C.adam(z.parameters, 0.5, 0.9)], **options)
        for record in history.updates + history.epoch_summaries + [history.get("test_summary", {})]:
            print(sorted((name, round(value, 4)) for name, value in record.items()))
    result = criterion.test(data, 8, callbacks=[C.logging.ProgressPrinter(test_freq=2)])
    print(round(result.metric, 6), result.samples)


LOGS = {
    "session": lambda C, folder: session_log(C, folder, 7, freq=1, test_freq=1),
    "session_stopped": lambda C, folder: session_log(C, folder, 7, goes_on=False, tag="Training", num_epochs=4),
    "session_minibatches": lambda C, folder: session_log(C, folder, 3, "minibatch", freq=2, metric_is_pct=False),
    "session_sweeps": lambda C, folder: session_log(C, folder, 1, "sweep", freq=3, first=2, test_first=1),
    "session_at_end": lambda C, folder: session_log(C, folder, None, freq=0, test_freq=0),
    "session_never": lambda C, folder: session_log(C, folder, 0, freq=5),
    "fed": lambda C, folder: fed_printer_log(C, folder, freq=2, tag="Fed", gen_heartbeat=True),
    "fed_table": lambda C, folder: fed_printer_log(C, folder, freq=0),
    "fed_file": lambda C, folder: fed_printer_log(C, folder, freq=4, log_to_file=folder + "/log", rank=0),
    "fitting": fitting_log,
}


def log_lines(C, name):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        LOGS[name](C, folder)
    text = output.getvalue().replace(folder, "FOLDER")
    return re.sub(r"\d+\.\d{3}s \( *\d+\.\d samples/s\)", "TIME", text).split("\n")


def checkpointed_session(C, folder, path, max_samples, seed=3):
    """Trains a small network with every kind of state, from the checkpoint if there is one, and gives its values."""
    reset_seeds(C, seed)
    x, L = C.input_variable(1), C.layers
    hidden = L.Sequential([L.Dense(3, C.tanh), L.BatchNormalization(), L.Dropout(0.25)])(3 * x - 1.5)
    last = L.Dense(1)
    z = last(hidden)
    learners = [
        C.adam(
            hidden.parameters,
            [0.5, 0.2, 0.1],
            0.9,
            variance_momentum=0.9,
            epsilon=0.1,
            gaussian_noise_injection_std_dev=0.01,
        ),
        C.rmsprop(last.parameters, C.learning_parameter_schedule([0.1, 0.05], 2, 20), 0.9, 1.2, 0.7, 1, 1e-4),
    ]
    trainer, source = C.Trainer(z, (C.squared_error(z, C.sin(x)), C.abs(z)), learners), counting_source(C, folder)
    config = C.CheckpointConfig(path, 12) if path else None
    C.training_session(trainer, source, 4, {x: source.streams.x}, None, max_samples, config).train()
    return [float(number) for stored in z.parameters + z.constants for number in stored.value.ravel()]


if __name__ == "__main__":
    import cntk

    with tempfile.TemporaryDirectory() as folder:
        checkpointed_session(cntk, folder, os.path.join(folder, "cntk.model"), 12)
        for name in ("cntk.model", "cntk.model.ckp"):
            shutil.copy(os.path.join(folder, name), os.path.dirname(RECORD))
        uninterrupted = checkpointed_session(cntk, folder, None, 32)
        resumed = checkpointed_session(cntk, folder, os.path.join(folder, "cntk.model"), 32)

    digits = {"float32": 7, "float64": 12}
    record = {" ".join(x): [float(f"{n:.{digits[x[2]]}g}") for n in learner_run(cntk, *x)] for x in LEARNER_CASES}
    record.update({name: log_lines(cntk, name) for name in LOGS}, resumed=resumed, uninterrupted=uninterrupted)
    with open(RECORD, "w") as file:
        file.write("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in record.items()) + "\n}\n")
