import json
import re
from pathlib import Path

import numpy as np
import pytest
from training_cases import LEARNER_CASES, LOGS, RECORD, learner_run, log_lines

import cntkpy as C

RECORDED = json.loads(Path(RECORD).read_text())


@pytest.mark.parametrize("case", LEARNER_CASES, ids="-".join)
def test_learner_takes_the_steps_of_cntk(case):
    tolerance = 2e-5 if "float32" in case else 1e-10
    np.testing.assert_allclose(learner_run(C, *case), RECORDED[" ".join(case)], rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("name", LOGS)
def test_log_has_the_lines_of_cntk(name):
    found, expected = "\n".join(log_lines(C, name)), "\n".join(RECORDED[name])
    # The sixth decimal of a float32 sum depends on its order.
    loss = re.compile(r"(?<=loss = )\d\.\d{6}")
    assert loss.sub("LOSS", found) == loss.sub("LOSS", expected)
    np.testing.assert_allclose(*(list(map(float, loss.findall(text))) for text in (found, expected)), atol=2e-6)
