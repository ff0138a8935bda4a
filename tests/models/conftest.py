import os
import pickle
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def original():
    """``original(folder)`` gives the outputs that CNTK 2.7 computes from the files there; see model_runs.py."""
    python = os.environ.get("CNTK_PYTHON") or pytest.skip("CNTK_PYTHON is not set")

    def run(folder):
        command = [python, "-B", Path(__file__).with_name("model_runs.py"), folder]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-2000:]
        return pickle.loads((folder / "outputs.pickle").read_bytes())

    return run
