"""Two MPI ranks, each with a GPU of its own, learn what one process learns on the CPU. They run this file."""

import sys
from pathlib import Path

import numpy as np
import pytest

import cntkpy as C


def trained(rank, ranks):
    x, y = C.input_variable(4), C.input_variable(4)
    model = C.layers.Dense(4, C.tanh, C.glorot_uniform(seed=1))(x)
    learner = C.momentum_sgd(model.parameters, 0.1, 0.9)
    learner = C.train.distributed.data_parallel_distributed_learner(learner) if ranks > 1 else learner
    trainer = C.Trainer(model, C.squared_error(model, y), learner)
    for rows in np.random.default_rng(0).normal(size=(5, 2, 6, 4)).astype(np.float32):
        trainer.train_minibatch({x: rows[0, rank::ranks], y: rows[1, rank::ranks]})
    return model.W.value


def test_each_rank_trains_on_its_own_gpu(gpu, pytestconfig, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "distributed")
    workers = pytest.importorskip("test_workers")
    if workers.pytestmark.args[0]:
        pytest.skip(workers.pytestmark.kwargs["reason"])
    status, output = workers.launch(2, __file__, tmp_path, pytestconfig.option.device, seconds=200)
    assert status == 0, output
    for rank in range(2):
        found = np.load(tmp_path / f"rank {rank} on GPU {rank % (len(C.all_devices()) - 1)}.npy")
        np.testing.assert_allclose(found, trained(0, 1), atol=1e-6)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent))
    import stand_in

    if sys.argv[2] != "gpu":
        stand_in.install()
    C.try_set_default_device(C.gpu())
    rank = C.Communicator.rank()
    np.save(Path(sys.argv[1], f"rank {rank} on GPU {C.use_default_device().id()}.npy"), trained(rank, 2))
    assert sys.argv[2] == "gpu" or stand_in.tally("cuGraphLaunch")
    C.Communicator.finalize()
