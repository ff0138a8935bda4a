"""Imports go one way."""

import ast
import re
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
