import floors
import pytest
from workloads.networks import sequence_data

TRAINERS = ["cntk", "torch", "jax"]
EVALUATORS = [*TRAINERS, "onnxruntime", "onnxruntime alone"]
TINY, WIDE, ODD, SERVED = (2, 50, 50, 2), (784, 512, 512, 10), (333, 777, 55, 7), (784, 200, 10)
LSTM, GRU, STACKED = ("LSTM", 300, 1, 1), ("GRU", 211, 1, 1), ("LSTM", 128, 2, 2)


def dashed(sizes):
    return "-".join(map(str, sizes))


def tagger(cell, width, depth, directions):
    return f"tagger 943-150-{cell} {width}" + f" x{depth}" * (depth > 1) + " both ways" * (directions > 1) + "-129"


def sequences(count):
    return f"{count} sequence" + "s" * (count > 1)


def lengths_of(batch, shortest=4, longest=24):
    return sequence_data(batch, shortest, longest, 1)[0]


@pytest.mark.parametrize(
    ("sizes", "batch", "dtype", "target"),
    [
        (TINY, 25, "float32", 3),
        (TINY, 1024, "float32", None),
        *((WIDE, batch, "float32", 1.4 if batch == 64 else None) for batch in (1, 8, 64, 256, 1024)),
        (WIDE, 64, "float64", None),
        (ODD, 37, "float32", None),
        (ODD, 601, "float32", None),
    ],
    ids=str,
)
def test_train_dense(compare, sizes, batch, dtype, target):
    activation = "relu" if sizes == WIDE else "sigmoid"
    title = f"Train {dashed(sizes)} {activation}, batch {batch}, momentum" + ", float64" * (dtype == "float64")
    peers = TRAINERS + ["torch compiled"] * bool(target or (sizes, batch) == (WIDE, 1024))
    cost = floors.dense(sizes, batch, 1, dtype)
    compare(title, peers, "networks.train_dense", sizes, activation, batch, dtype, cost=cost, target=target)


@pytest.mark.parametrize(
    ("form", "batch", "dtype", "target"),
    [
        *((LSTM, batch, "float32", 2 if batch == 16 else None) for batch in (1, 16, 128, 1024)),
        (LSTM, 16, "float64", None),
        (("LSTM", 77, 1, 1), 37, "float32", None),
        *((form, batch, "float32", None) for form in (GRU, STACKED) for batch in (16, 128)),
    ],
    ids=str,
)
def test_train_tagger(compare, form, batch, dtype, target):
    title = f"Train {tagger(*form)}, {sequences(batch)}, Adam" + ", float64" * (dtype == "float64")
    cost, peers = floors.tagger(*form, lengths_of(batch), 2, dtype), [*TRAINERS, "torch packed"]
    compare(title, peers, "networks.train_tagger", *form, batch, dtype, cost=cost, target=target)


@pytest.mark.parametrize(
    ("form", "batch", "target"),
    [((80, 256, 128, 132), 16, 6), ((80, 256, 128, 132), 1, None), ((39, 333, 91, 61), 53, None)],
    ids=str,
)
def test_train_peephole(compare, form, batch, target):
    title = f"Train peephole LSTM {dashed(form)}, {sequences(batch)}, SGD"
    cost = floors.peephole(*form, lengths_of(batch, 20, 80))
    compare(title, TRAINERS, "networks.train_peephole", *form, batch, cost=cost, target=target)


@pytest.mark.parametrize(
    ("form", "target"),
    [((200_000, 40, 64, 20, 128), 2), ((200_000, 40, 64, 20, 1), None), ((77_777, 13, 99, 7, 1024), None)],
    ids=str,
)
def test_train_sparse(compare, form, target):
    title = "Train {:,} sparse ({} a sample)-{}-{}, batch {}, SGD".format(*form)
    compare(title, TRAINERS, "networks.train_sparse", *form, cost=floors.sparse(*form), target=target)


@pytest.mark.parametrize(
    ("sizes", "batch", "target"),
    [(SERVED, 1, 2), (SERVED, 16, None), (SERVED, 256, None), (SERVED, 1024, None), (ODD, 1, None), (ODD, 37, None)],
    ids=str,
)
def test_evaluate_dense(compare, sizes, batch, target):
    title, peers = f"Evaluate {dashed(sizes)}, batch {batch}", EVALUATORS + ["torch compiled"] * bool(target)
    cost = floors.dense(sizes, batch)
    compare(title, peers, "networks.evaluate_dense", sizes, "relu", batch, cost=cost, target=target)


@pytest.mark.parametrize(
    ("form", "batch", "target"),
    [(LSTM, 1, 2), (LSTM, 16, None), (LSTM, 256, None), (GRU, 1, None), (STACKED, 1, None), (STACKED, 37, None)],
    ids=str,
)
def test_evaluate_tagger(compare, form, batch, target):
    lengths = lengths_of(batch) if batch > 1 else [12]
    title = f"Evaluate {tagger(*form)}, " + (sequences(batch) if batch > 1 else "12 words")
    peers = EVALUATORS + ["torch packed"] * (batch > 1)
    compare(title, peers, "networks.evaluate_tagger", *form, lengths, cost=floors.tagger(*form, lengths), target=target)
