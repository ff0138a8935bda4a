"""The manual's examples run, in the order of their page and in one folder.

Python blocks share their names, as they would in one script. In a console block, each `$` line goes to a shell and
must print what follows it, if anything does; `...` stands for any text. `$ cat FILE` first writes a missing file.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntkpy as C

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_console(block):
    define = f'cntkpy() {{ {shlex.quote(sys.executable)} -m cntkpy "$@"; }}'
    environment = os.environ | {"PYTHONPATH": str(Path(C.__file__).parents[1])}
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        if command.startswith("cat ") and not Path(command[4:]).exists():
            Path(command[4:]).write_text(shown, encoding="utf-8")
        result = subprocess.run(f"{define}; {command} 2>&1", shell=True, stdout=-1, encoding="utf-8", env=environment)
        agrees = doctest.OutputChecker().check_output(shown, result.stdout, doctest.ELLIPSIS)
        assert agrees if shown else result.returncode == 0, f"$ {command}\n{result.stdout}"


@pytest.mark.cpu
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"C": C, "np": np}
    text = page.read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(python|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "console":
            run_console(block)
            continue
        if "import onnxruntime" in block:
            pytest.importorskip("onnxruntime")
        exec(compile(block, page.name, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
