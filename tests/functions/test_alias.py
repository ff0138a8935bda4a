import subprocess
import sys


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_each_name_gives_the_same_module():
    result = run("""
import importlib, pkgutil, cntkpy
cntkpy.alias_cntk()
cntkpy.alias_cntk()
import cntk, _cntk_py, cntk.default_options
assert cntk is cntkpy and _cntk_py is cntk.cntk_py and callable(cntk.default_options)
for module in pkgutil.walk_packages(cntkpy.__path__, "cntkpy."):
    if "._" not in module.name:
        aliased = importlib.import_module("cntk" + module.name[6:])
        assert aliased is importlib.import_module(module.name) and aliased.__spec__.name == module.name
import cntk.contrib
""")
    assert result.stderr.strip().endswith("No module named 'cntk.contrib'"), result.stderr


def test_what_star_imports_bring():
    result = run("""
import cntkpy
cntkpy.alias_cntk()
from cntk import *
from cntk.layers import *
from cntk.layers.layers import Convolution2D, MaxPooling
from cntk.logging.progress_print import *
print(sequence.last.__name__, np.__name__, Record.__name__, TensorBoardProgressWriter.__name__)
""")
    assert result.stdout == "last numpy Record TensorBoardProgressWriter\n", result.stderr
