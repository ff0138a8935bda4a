"""`JOB_FOLDER=... mpiexec -n N python worker_checks.py [NAME ...]` runs checks, and notes each rank's outcomes."""

import json
import sys
import traceback

import pytest
import worker_runs  # noqa: F401
import worker_steps  # noqa: F401
from worker_models import (
    fed,
    network,
    sentences,
    trainer_of,
)
from worker_registry import CHECKS, everyone, folder, rank, workers

import cntkpy as C

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        try:
            failure = CHECKS[name]()
        except Exception, pytest.fail.Exception:
            failure = traceback.format_exc()
        with open(folder / f"outcomes-{workers}-{rank}", "a") as file:
            print(json.dumps([name, failure]), file=file)
        everyone.barrier()
    # The script of the last worker ends, with no call of finalize, while the others still train.
    last = network("dense")
    final = trainer_of(last)
    for _ in range(3 * (rank < workers - 1)):
        final.train_minibatch(fed(last, sentences(2, 0)))
    if rank == 0:
        print(f"The others went on to {final.total_number_of_samples_seen} samples")
        C.Communicator.finalize()
