"""Checks that the installed package has a stub for each compiled module, and that what the stubs say is true.

It also has mypy, at its strictest, look up each public name as a user's program would.
"""

import subprocess
import sys
from pathlib import Path

import cntkpy
from cntkpy._core import backend

sys.path.append(str(Path(__file__).parents[1]))
from test_public_names import reachable

PACKAGE = Path(cntkpy.__file__).parent

compiled = [path.with_name(path.name.partition(".")[0]) for path in sorted(PACKAGE.rglob("*.so"))]
needed = [PACKAGE / "py.typed", *(path.with_suffix(".pyi") for path in compiled)]
if missing := [str(path) for path in needed if not path.exists()]:
    sys.exit(f"missing from the package: {', '.join(missing)}")
modules = [
    ".".join(path.relative_to(PACKAGE.parent).parts)
    for path in compiled
    if path.parent.name != "cpu" or path.name.rpartition("_")[0] in backend.supported_levels()
]
uses = ["import cntkpy", "cntkpy.sequence, cntkpy.functions, cntkpy.distributed", *reachable()]
if subprocess.call(
    [sys.executable, "-m", "mypy", "--config-file=", "--strict", "--follow-imports=silent", "-c", "\n".join(uses)]
):
    sys.exit(1)
# A stub may leave out what only Cython uses; mypy notices if Python needs it.
options = ["--ignore-missing-stub", "--ignore-disjoint-bases", *sys.argv[1:]]
sys.exit(subprocess.call([sys.executable, "-m", "mypy.stubtest", *options, *modules]))
