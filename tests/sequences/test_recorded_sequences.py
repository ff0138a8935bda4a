import json

import numpy as np
import pytest
from record_sequences import CASES, RECORD, results

import cntkpy as C

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.filterwarnings("ignore:AttentionModel needs no")
@pytest.mark.parametrize("name", CASES)
def test_numbers_are_the_originals(name):
    found, expected = results(C, name), RECORDED[name]
    assert (found["shape"], found["parameters"]) == (expected["shape"], expected["parameters"])
    for numbers, recorded in zip(found["numbers"], expected["numbers"], strict=True):
        np.testing.assert_allclose(numbers, recorded, rtol=1e-4, atol=1e-5)
