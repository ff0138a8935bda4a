"""parallelTrain, under a real mpiexec on this machine's loopback."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from sgd_reference import Reference, weights_in

import cntkpy as C
from cntkpy._formats.config import Config
from cntkpy.cli.actions.reading import EpochSource

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and the mpich wheel"
)

BLOCKS = {
    "exact": "parallelizationMethod = DataParallelSGD; parallelizationStartEpoch = 2",
    "sliced": "parallelizationMethod = DataParallelSGD; distributedMBReading = false",
    "bits": "parallelizationMethod = DataParallelSGD; DataParallelSGD = [ gradientBits = 32:1 ]",
    "averaged": "parallelizationMethod = ModelAveragingSGD; ModelAveragingSGD = [ blockSizePerWorker = 1 ]",
    "blocks": "parallelizationMethod = BlockMomentumSGD; BlockMomentumSGD = [ blockSize = 16 ]",
    "apart": "parallelizationMethod = None",
}
JOB = """
traceLevel = 1; keepCheckPointFiles = true
layerSizes = 3:4:2
SimpleNetworkBuilder = [
    initValueScale = 10
    trainingCriterion = CrossEntropyWithSoftmax; evalCriterion = ClassificationError
]
maxEpochs = 3; minibatchSize = 8; learningRatesPerMB = 0.5
""" + "".join(
    f"{name} = [ modelPath = {name}/net; SGD = [ ParallelTrain = [ {keys} ] ] ]\n" for name, keys in BLOCKS.items()
)


def launch(*arguments):
    loopback = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "MPIEXEC_TIMEOUT": "120"}
    environment = os.environ | loopback | {"PYTHONPATH": str(Path(C.__file__).parents[1])}
    launcher = [MPIEXEC, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", "2", sys.executable, "-m", "cntkpy"]
    job = subprocess.run(
        [*launcher, "configFile=base.cntk", *arguments], env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    return job.returncode, job.stderr.decode()


@needs_mpi
def test_two_workers(command):
    Path("job.cntk").write_text(JOB)
    arguments = [
        "configFile = job.cntk",
        "exact = [ action = train:test:write; outputPath = scores; cvReader = [ file = points.ctf ] ]",
        "input = [ features = [ dim = 3 ]; labels = [ dim = 2 ] ]; format = dense",
        "sliced = [ AutoAdjust = [ autoAdjustLR = after; reduceLearnRateIfImproveLessThan = 0.9 ] ]",
        "averaged = [ momentumPerMB = 0 ]",
        "bits = [ layerSizes = 3:200:2; learningRatesPerMB = 0.05 ]",
    ]
    status, log = launch(*arguments, f"command = {':'.join(BLOCKS)}", "stderr = log")
    assert (status, log) == (0, "")
    together = command.log = Path("log").read_text()
    figures = [command.figures("CrossEntropyWithSoftmax", marker) for marker in ("[Training]", "Final Results")]
    assert together.count("COMPLETED.") == Path("log.rank1").read_text().count("COMPLETED.") == 1
    assert command.figures("totalSamplesSeen") == [50, 100, 150] * len(BLOCKS)
    assert len(Path("scores.HLast").read_text().splitlines()) == 50

    alone = [f"{name} = [ modelPath = alone/{name} ]" for name in BLOCKS]
    command(*arguments, *alone, "command = exact:sliced:apart")
    assert figures[0][:6] + figures[0][-3:] == pytest.approx(command.figures("CrossEntropyWithSoftmax"))
    assert figures[1] == pytest.approx(command.figures("CrossEntropyWithSoftmax", "Final Results"))
    for name in "exact", "sliced", "apart":
        np.testing.assert_allclose(weights_in(f"{name}/net")[0], weights_in(f"alone/{name}")[0])
    command(*arguments, *alone, "command = bits")
    assert 1e-4 < abs(weights_in("bits/net")[0] - weights_in("alone/bits")[0]).max() < 0.1

    # Averaging after each step, without momentum, is descent at half the rate.
    shutil.copytree("averaged", "models")
    reference = Reference(command)
    for epoch in range(3):
        reference.epoch(epoch, 8, 0.5 / 8 / 2, 0)
    assert reference.is_model("averaged/net")

    unbroken = {name: weights_in(f"{name}/net") for name in BLOCKS}
    for name in BLOCKS:
        for ending in "", ".ckp":
            os.unlink(f"{name}/net{ending}")
    status, log = launch(*arguments, f"command = {':'.join(BLOCKS)}")
    assert status == 0 and log.count("Finished Epoch[ 3 of 3]: [Training]") == log.count("[Training]") == len(BLOCKS)
    for name, weights in unbroken.items():
        assert all(map(np.array_equal, weights, weights_in(f"{name}/net"), strict=True)), name


@needs_mpi
def test_a_fault_on_the_first_worker_ends_the_job(command):
    status, log = launch("command = train:dump:test", "dump = [ action = dumpNode; nodeName = absent ]")
    assert status == 1 and "no node is named 'absent'" in log and "Traceback" not in log


def test_several_processes_must_work_together(command, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "is false, so the 2 processes would overwrite" in command.error("parallelTrain = false")


@pytest.mark.parametrize("name", BLOCKS)
def test_one_worker_takes_every_method(command, name):
    command.train(f"momentumPerMB = 0; ParallelTrain = [ {BLOCKS[name]} ]", "parallelTrain = true")
    reference = Reference(command)
    assert command.figures("CrossEntropyWithSoftmax") == pytest.approx(
        [reference.epoch(0, 8, 0.0625, 0) for _ in "123"]
    )


def test_asynchronous_training_is_refused_only_if_it_is_on(command):
    block = "train = [ SGD = [ ParallelTrain = [ parallelizationMethod = DataParallelASGD ] ] ]"
    assert "got 'DataParallelASGD'" in command.error(block, "parallelTrain = true")
    assert "COMPLETED" in command(block)


def test_a_shuffled_file_of_one_chunk_keeps_every_worker_busy(command):
    streams = {"features": {"dim": 3}, "labels": {"dim": 2}}
    config = Config.from_dict({"file": "points.ctf", "format": "dense", "input": streams})
    x, counts = C.input_variable(3, name="features"), []
    for rank in range(2):
        source = EpochSource(config, [x])
        source.start(10, workers=2, rank=rank)
        counts.append([minibatch[x].num_samples for minibatch in source])
    assert counts == [[5] * 5] * 2
