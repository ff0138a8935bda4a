import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["CNTKPY_VERIFY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data files, which is no part of the project."""
    folder = os.environ.get("CNTKPY_TEST_DATA")
    if not folder:
        pytest.skip("CNTKPY_TEST_DATA is not set")
    return Path(folder)
