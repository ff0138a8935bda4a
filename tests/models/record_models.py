"""Run on CNTK 2.7 after a change to the cases, this writes recorded_models.tar.xz beside itself.

That holds each case as CNTK saves it, NAME.theirs and NAME.legacy, and what CNTK computes from them in outputs.json.
"""

import io
import json
import tarfile
import tempfile
from pathlib import Path

import cntk
from model_cases import cases
from model_runs import attempt, outputs_of


def saved(build, stem):
    model = build()
    model.save(f"{stem}.theirs")
    attempt(cntk.debugging.save_as_legacy_model, model, f"{stem}.legacy")
    return outputs_of(model)


with tempfile.TemporaryDirectory() as folder:
    outputs = {name: attempt(saved, build, Path(folder, name)) for name, build in cases(cntk).items()}
    outputs = {name: values for name, values in outputs.items() if not isinstance(values, str)}
    Path(folder, "outputs.json").write_text(json.dumps(outputs))
    with tarfile.open(str(Path(__file__).with_name("recorded_models.tar.xz")), "w:xz") as archive:
        for path in sorted(Path(folder).iterdir(), key=lambda path: (path.suffix, path.name)):
            if path.suffix != ".tmp":
                entry = tarfile.TarInfo(path.name)
                entry.size = path.stat().st_size
                archive.addfile(entry, io.BytesIO(path.read_bytes()))
