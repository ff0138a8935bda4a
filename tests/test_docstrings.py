import doctest
import importlib
import inspect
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


@pytest.mark.parametrize("kind", [C.Function, C.Variable, C.Parameter, C.Trainer, C.Value, C.io.MinibatchSource])
def test_signatures_can_be_read(kind):
    methods = inspect.getmembers_static(kind, inspect.isfunction)
    assert methods and all(inspect.signature(method).parameters for _, method in methods)
