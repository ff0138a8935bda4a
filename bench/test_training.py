import floors
import pytest
from workloads import sources
from workloads.learners import LEARNERS

PEERS = ["cntk", "torch", "jax"]
SIZES = 900, 700, 300, 10
# The arrays of state that a learner has for each weight, if not 1; and the peers that have it, if not all.
STATES = {
    "sgd": 0,
    "noisy sgd": 0,
    "universal sgd": 0,
    "adadelta": 2,
    "fsadagrad": 2,
    "adam": 2,
    "adamax": 2,
    "rmsprop": 3,
}
ONLY_IN = {
    "noisy sgd": ["cntk", "jax"],
    "universal sgd": ["cntk", "jax"],
    "fsadagrad": ["cntk"],
    "averaged adagrad": ["cntk"],
}


@pytest.mark.parametrize("learner", LEARNERS)
def test_learner(compare, learner):
    title, cost = f"Train 900-700-300-10, batch 8, {learner}", floors.dense(SIZES, 8, STATES.get(learner, 1))
    compare(title, ONLY_IN.get(learner, PEERS), "learners.train_dense", learner, SIZES, 8, cost=cost)


@pytest.mark.parametrize("learner", ["sgd", "momentum", "nesterov", "adagrad", "adadelta", "adam"])
def test_sparse_learner(compare, learner):
    title, peers = f"Train an embedding of 50,000 x 64, batch 128, {learner}", PEERS[learner == "adam" :]
    compare(title, peers, "learners.train_embedding", learner, 50_000, 64, 128, rounds=5)


def test_function_train(compare):
    title = "Function.train from arrays, 2-50-50-2, 800 minibatches of 25"
    compare(title, [*PEERS, "torch loader"], "learners.train_epoch", (2, 50, 50, 2), 20_000, 25, rounds=3)


@pytest.mark.parametrize(
    ("kind", "megabytes", "sizes", "batch"),
    [("pixels", 16, (784, 200, 10), 64), ("points", 2, (2, 50, 50, 2), 256)],
    ids=str,
)
def test_function_train_from_a_reader(compare, tmp_path, kind, megabytes, sizes, batch):
    path = str(tmp_path / "data.ctf")
    sources.write_text(path, kind, megabytes)
    title = f"Function.train from {megabytes} MB of CTF, {'-'.join(map(str, sizes))}, batch {batch}, 3 sweeps"
    compare(title, [*PEERS, "torch loader"], "learners.train_from_file", path, kind, sizes, batch, 3, rounds=3)
