"""Imports go one way."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "cntkpy"
# Each part may import only from its own line and those above. Modules not named here are on the last line.
LAYERS = [
    "_core",
    "_ir",
    "_compiler",
    "_runtime _mpi",
    "_graph",
    "ops initializer device random",
    "_formats",
    "layers losses metrics learners io logging",
    "config",
    "train eval debugging",
]
RANKS = {part: rank for rank, line in enumerate(LAYERS) for part in line.split()}


def imported_parts(path):
    if path.suffix != ".py":
        return re.findall(r"^\s*from cntkpy\.(\w+)", path.read_text(), re.MULTILINE)
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [(name + ".").split(".")[1] for name in names if name.split(".")[0] == "cntkpy"]


@pytest.mark.parametrize("part", RANKS)
def test_nothing_imports_from_above(part):
    paths = [path for path in [PACKAGE / f"{part}.py", *(PACKAGE / part).rglob("*.p[xy]*")] if path.is_file()]
    upward = [
        (str(path.relative_to(PACKAGE)), other)
        for path in paths
        if path.suffix != ".pyc"
        for other in imported_parts(path)
        if RANKS.get(other, len(LAYERS)) > RANKS[part]
    ]
    assert not upward


def test_the_uncompiled_source_says_what_to_do(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "cntkpy", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    program = "import sys; sys.path.insert(0, ''); import cntkpy"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "pip install -e ." in result.stderr.splitlines()[-1]
