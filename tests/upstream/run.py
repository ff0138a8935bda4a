"""Runs the test suite in CNTK 2.7's wheel, unedited, on cntkpy. It ends with pytest's own count.

    tox -e upstream
    tox -e upstream -- ops/tests/linear_test.py -k times
    PYTHONPATH=. python tests/upstream/run.py layers -x      # on a checkout that is built in place

Paths are relative to the `cntk` package, and all arguments go to pytest. The wheel is downloaded unless
CNTKPY_UPSTREAM names a copy of it, or the folder of an unpacked `cntk` package. The tests of `contrib` are left out,
and those of ONNX and MPI run only when they are named. `expected_failures.txt` lists the cases that fail, and why.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
import shims

DOWNLOAD = "download cntk==2.7.post2 --no-deps --only-binary=:all: --python-version=3.6 --abi=cp36m"
ONLY_IF_NAMED = ["*/onnx_*", "*distributed*", "*/bmuf_*"]
SETTINGS = """[pytest]
python_files = */tests/*.py
python_classes = *Test
filterwarnings = ignore
faulthandler_timeout = 300
"""


def find_package(folder):
    """The `cntk` folder, on disk or inside the wheel."""
    given = os.environ.get("CNTKPY_UPSTREAM")
    if not given:
        command = [sys.executable, "-m", "pip", *DOWNLOAD.split(), "--platform=manylinux1_x86_64", "-q", "-d", folder]
        subprocess.run(command, check=True)
        [given] = folder.glob("cntk-*.whl")
    return Path(given) if Path(given).is_dir() else zipfile.Path(given, "cntk/")


def copy_tests(source, target):
    """Copy each folder named `tests`, under packages that are empty."""
    for child in source.iterdir():
        if child.is_dir() and child.name not in ("contrib", "libs", "__pycache__"):
            copy_tests(child, target / child.name)
            if (target / child.name).exists():
                (target / "__init__.py").touch()
        elif child.is_file() and target.name == "tests":
            target.mkdir(parents=True, exist_ok=True)
            (target / child.name).write_bytes(child.read_bytes())


class Plugin:
    """Does what the suite's own conftest.py does, and marks the expected failures."""

    def __init__(self):
        lines = Path(__file__).with_name("expected_failures.txt").read_text().splitlines()
        self.reasons = dict(line.split(" # ", 1) for line in lines if line and not line.startswith("#"))

    def pytest_addoption(self, parser):
        parser.addoption("--deviceid", type=int, default=-1, help="-1 for the CPU, or the number of a GPU")

    def pytest_generate_tests(self, metafunc):
        if "device_id" in metafunc.fixturenames:
            metafunc.parametrize("device_id", [metafunc.config.option.deviceid])

    def pytest_collection_modifyitems(self, items):
        for item in items:
            names = item.nodeid, item.nodeid.partition("[")[0], item.nodeid.partition("::")[0]
            if reason := next(filter(None, map(self.reasons.get, names)), None):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True, run=not reason.startswith("not run")))

    def pytest_runtest_setup(self):
        shims.reset_random_seed(0)


def main(arguments):
    # The suite's children need the packages that the shims mount.
    multiprocessing.set_start_method("fork")
    plugin, start = Plugin(), Path.cwd()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve() / "cntk"
        copy_tests(find_package(root.parent), root)
        (root / "pytest.ini").write_text(SETTINGS)
        shims.install(root)
        os.chdir(root)
        try:
            ignored = [f"--ignore-glob={pattern}" for pattern in ONLY_IF_NAMED]
            options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
            return pytest.main([*options, *ignored, *arguments], [plugin])
        finally:
            os.chdir(start)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
