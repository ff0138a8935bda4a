import json

import numpy as np
import pytest
from image_cases import CASES, RECORD, run_case

import cntkpy as C

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_originals(name):
    for found, recorded in zip(run_case(C, name), RECORDED[name], strict=True):
        np.testing.assert_allclose(found, recorded, rtol=1e-4, atol=1e-4)
