import functools
import shutil

import pytest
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


@pytest.mark.parametrize("mode", media.SPEECH_MODES)
@pytest.mark.parametrize("utterances", [50, 2500])
def test_speech(compare, generated, mode, utterances):
    title = f"First shuffled sweep of {utterances:,} HTK utterances with labels, by {mode}"
    compare(title, ["cntk"], "media.speech", generated(media.write_speech, utterances), mode, rounds=2)


@pytest.mark.parametrize("title", IMAGES)
def test_images(compare, generated, title):
    files, side, sweeps = IMAGES[title]
    folder = generated(media.write_images, *files)
    compare(title, ["cntk", "torch", "torch workers"], "media.images", folder, side, sweeps, rounds=2)
