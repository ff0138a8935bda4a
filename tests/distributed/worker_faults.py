"""Trains from a checkpoint, while one worker fails: `worker_faults.py FOLDER FAULT STEP`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from worker_models import resumable, values

import cntkpy as C

folder, fault, step = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
if fault == "before MPI" and os.environ["PMI_RANK"] == "1":
    raise LookupError("a fault on purpose")


class Failing(C.TrainingSession):
    def on_minibatch_start(self):
        if C.Communicator.rank() != 1 or self._trainer.total_number_of_units_seen(C.DataUnit.minibatch) != step:
            return
        if fault in ("exception", "finally"):
            raise LookupError("a fault on purpose")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "exit":
            sys.exit("a fault on purpose")
        if fault == "caught":
            # Bad data that shows only once the plan runs, when the others already wait for this worker's gradients.
            words, labels = self._trainer.loss_function.arguments
            value = C.Value.one_hot([[1]], words.shape, np.float64)
            value.samples.rows.indices[0] = 777
            try:
                self._trainer.train_minibatch({words: value, labels: [np.ones((1, 3))]})
            finally:
                print("The script went on")


try:
    net = resumable(folder, "faulty", 24, session=Failing)
finally:
    if fault == "finally":
        C.Communicator.finalize()
if C.Communicator.rank() == 0:
    np.save(folder / "final.npy", values(net))
