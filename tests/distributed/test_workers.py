"""Jobs under a real mpiexec, on this machine's loopback. One job runs many checks, since a start takes a second."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from worker_checks import CHECKS
from worker_models import assert_same_model, resumable, values, write_text

import cntkpy as C

HERE = Path(__file__).parent
# The mpich wheel puts it beside the interpreter.
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
LOOPBACK = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
# Each rank counts as a host of its own, so that all that they send goes through TCP.
AS_HOSTS = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}

pytestmark = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and the mpich wheel"
)


def run(command, seconds=60, **variables):
    paths = os.pathsep.join(map(str, [HERE, Path(C.__file__).parents[1]]))
    environment = {**os.environ, **LOOPBACK, "PYTHONPATH": paths, "MPIEXEC_TIMEOUT": str(seconds), **variables}
    environment.pop("CNTKPY_NUM_THREADS", None)
    job = subprocess.run(command, env=environment, text=True, stdin=subprocess.DEVNULL, capture_output=True)
    assert "TIMED OUT" not in job.stdout + job.stderr, job.stdout + job.stderr
    return job.returncode, job.stdout + job.stderr


def launch(ranks, script, *arguments, through=(), **options):
    launcher = [MPIEXEC, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", str(ranks)]
    return run([*launcher, sys.executable, "-W", "error", *through, HERE / script, *map(str, arguments)], **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    write_text(folder / "sentences.ctf", 120, 6)
    resumable(folder, "relay", 5)
    return folder


@cache
def job(folder, ranks):
    """Two ranks share memory. Three go on from their checkpoints, over TCP."""
    if ranks == 3:
        job(folder, 2)
    variables = {"JOB_FOLDER": str(folder)} | (AS_HOSTS if ranks == 3 else {})
    status, output = launch(ranks, "worker_checks.py", seconds=400, **variables)
    files = [folder / f"outcomes-{ranks}-{rank}" for rank in range(ranks)]
    outcomes = [dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {} for file in files]
    return status, output, outcomes


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("ranks", [2, 3])
def test_on_every_rank(folder, ranks, name, request):
    if "atis" in name:
        request.getfixturevalue("shared_data")
    if name == "transfers_move_during_the_backward_pass" and ranks == 2:
        pytest.skip("the ranks are on one host")
    _, output, outcomes = job(folder, ranks)
    failures = [outcome.get(name, f"the job ended before this check:\n{output}") for outcome in outcomes]
    if any(failures):
        pytest.fail(next(filter(None, failures)), pytrace=False)


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_script_that_ends_early_serves_the_others(folder, ranks):
    status, output, _ = job(folder, ranks)
    assert status == 0 and f"The others went on to {6 * (ranks - 1)} samples" in output, output


def test_one_process_resumes_what_several_saved(folder):
    job(folder, 3)
    assert_same_model(resumable(folder, "relay", 20, wrap=None), resumable(folder, None, 20, None))


def test_each_fault_ends_the_job_and_the_checkpoint_resumes_it(folder):
    for ranks, fault, step, causes in [
        (2, "exception", 6, ["LookupError: a fault on purpose", "Worker 1 of 2 has failed"]),
        (3, "kill", 11, ["Killed (signal 9)", "Restoring"]),
        (3, "exit", 13, ["a fault on purpose", "stopped short", "Worker 1 of 3", "Restoring"]),
        (2, "finally", 15, ["LookupError: a fault on purpose", "Worker 1 of 2 has failed"]),
        (2, "caught", 18, ["sparse index or offset 777", "Worker 1 of 2 has failed", "Restoring"]),
    ]:
        status, output = launch(ranks, "worker_faults.py", folder, fault, step)
        assert status and all(cause in output for cause in causes) and "went on" not in output, output
    status, output = launch(3, "worker_faults.py", folder, "none", 0)
    assert status == 0 and output.count("Restoring") == 1, output
    np.testing.assert_allclose(np.load(folder / "final.npy"), values(resumable(folder, None, 24, None)), rtol=1e-9)
    assert sorted(path.name for path in folder.glob("faulty*")) == ["faulty", "faulty.ckp"]


@pytest.mark.parametrize("through", [(), ("-m", "cntkpy", "run")])
def test_a_fault_before_mpi_starts_ends_the_job(folder, through):
    status, output = launch(2, "worker_faults.py", folder, "before MPI", 0, through=through)
    assert status and "LookupError: a fault on purpose" in output, output


@pytest.mark.parametrize(
    ("preamble", "complaint"),
    [("sys.modules['mpi4py'] = None", "pip install 'cntkpy[mpi]'"), ("pass", "finds it alone")],
)
def test_ranks_that_cannot_reach_each_other_do_not_train(preamble, complaint):
    """The launcher is Open MPI's, and the library is missing or another."""
    script = (
        "import sys, cntkpy as C; assert 'mpi4py' not in sys.modules; "
        f"{preamble}; C.data_parallel_distributed_learner(C.sgd([C.parameter(1)], 1))"
    )
    status, output = run([sys.executable, "-c", script], OMPI_COMM_WORLD_SIZE="4")
    assert status and "one of 4 ranks" in output and complaint in output, output
