"""The scripts in examples/ print what they do on CNTK 2.7. Each recorded/NAME.txt is its output there, less timings."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
FIGURES = re.compile(r"loss = ([\d.]+)|metric = ([\d.]+)%")


@pytest.mark.parametrize("script", sorted((HERE.parents[1] / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(script):
    run = subprocess.run([sys.executable, "-m", "cntkpy", "run", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found, expected = re.sub(r" [\d.]+s \(.*", "", run.stdout), (HERE / "recorded" / f"{script.stem}.txt").read_text()
    assert FIGURES.sub("", found) == FIGURES.sub("", expected)
    # Rounding differences grow over the hundreds of steps, and can tip a sample that lies on a boundary.
    for column, tolerances in enumerate([{"rtol": 1e-3, "atol": 1e-5}, {"atol": 0.3}]):
        ours, theirs = ([float(x[column]) for x in FIGURES.findall(text) if x[column]] for text in (found, expected))
        np.testing.assert_allclose(ours, theirs, **tolerances)
