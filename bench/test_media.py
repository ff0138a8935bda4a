import functools
import os
import shutil
import subprocess

import pytest
from conftest import interpreter
from workloads import media

# The files (count, height, width, extension), the side that they are scaled to, and the sweeps.
IMAGES = {
    "First sweep of 4,000 PNG images, 32 x 32": ((4000, 32, 32, "png"), 32, 1),
    "Five sweeps of 4,000 PNG images, 32 x 32": ((4000, 32, 32, "png"), 32, 5),
    "Sweep of 640 JPEG images, 500 x 375 to 224 x 224": ((640, 375, 500, "jpg"), 224, 1),
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """``generated(write, *arguments)`` is the folder that `write` has filled."""
    root = tmp_path_factory.mktemp("media")

    @functools.cache
    def generate(write, *arguments):
        folder = root / "-".join(map(str, arguments))
        folder.mkdir()
        write(folder, *arguments)
        return str(folder)

    yield generate
    shutil.rmtree(root)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
@pytest.mark.parametrize("mode", media.SPEECH_MODES)
@pytest.mark.parametrize("utterances", [50, 2500])
def test_speech(measure, generated, peer, mode, utterances):
    title = f"First shuffled sweep of {utterances:,} HTK utterances with labels, by {mode}"
    measure(title, peer, "media.speech", peer, generated(media.write_speech, utterances), mode, rounds=3)


@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
@pytest.mark.parametrize("title", IMAGES)
def test_images(measure, generated, peer, title):
    files, side, sweeps = IMAGES[title]
    folder = generated(media.write_images, *files)
    if peer == "cntk":
        # Its image plug-in needs the image libraries of Ubuntu 16.04.
        script = f"from workloads import media; media.images('cntk', {folder!r}, 1, 1)()"
        trial = subprocess.run([interpreter(peer), "-c", script], cwd=os.path.dirname(__file__), capture_output=True)
        if b"Plugin not found" in trial.stderr:
            pytest.skip("the image plug-in of CNTK 2.7 does not load")
    measure(title, peer, "media.images", peer, folder, side, sweeps, rounds=3)


@pytest.mark.parametrize("workers", [0, os.cpu_count()])
@pytest.mark.parametrize("title", IMAGES)
def test_torch_images(measure, generated, workers, title):
    files, side, sweeps = IMAGES[title]
    measure(
        title, "torch", "media.torch_images", generated(media.write_images, *files), side, sweeps, workers, rounds=3
    )
