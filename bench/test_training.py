import pytest

IN_TORCH = ["sgd", "nesterov", "adagrad", "adadelta", "adam"]


@pytest.mark.parametrize("peer", ["cntkpy", "cntk", "torch"])
@pytest.mark.parametrize("learner", [*IN_TORCH, "fsadagrad", "rmsprop", "noisy sgd"])
def test_learner(measure, peer, learner):
    title, arguments = f"Train 900-700-300-10, batch 8, {learner}", (learner, (900, 700, 300, 10), 8)
    if peer != "torch":
        measure(title, peer, "learners.train_dense", peer, *arguments)
    elif learner not in IN_TORCH:
        pytest.skip("PyTorch has no such optimizer")
    else:
        measure(title, peer, "learners_torch.train_dense", *arguments)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
@pytest.mark.parametrize("learner", ["nesterov", "adagrad", "adadelta"])
def test_sparse_learner(measure, peer, learner):
    title = f"Train an embedding of 50,000 x 64, batch 128, {learner}"
    measure(title, peer, "learners.train_embedding", peer, learner, 50_000, 64, 128)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
def test_function_train(measure, peer):
    title = "Function.train, 2-50-50-2, one epoch of 800 minibatches of 25"
    measure(title, peer, "learners.train_epoch", peer, (2, 50, 50, 2), 20_000, 25)
