"""The manual's examples run. On each page they share their names, as they would in one script."""

import re
from pathlib import Path

import numpy as np
import pytest

import cntkpy as C

ROOT = Path(__file__).parents[1]
# These pages show fragments, or read files that only their reader has.
FRAGMENTS = {"data.md", "data-reader.md", "speech-and-images.md", "training.md"}
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.name not in FRAGMENTS]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"C": C, "np": np}
    for example in re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        exec(compile(example, page.name, "exec"), names)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
