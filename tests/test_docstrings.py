import doctest
import importlib
import pkgutil

import numpy as np
import pytest

import cntkpy as C

MODULES = ["cntkpy"] + [
    module.name
    for module in pkgutil.walk_packages(C.__path__, "cntkpy.")
    if not module.name.startswith("cntkpy._core.cpu.") and not module.name.endswith("__main__")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(module, extraglobs={"C": C, "np": np}):
        runner.run(test)
    assert runner.failures == 0
