import functools

import pytest
from workloads import sources

from cntkpy import io

WINDOW_MEGABYTES = 32


@pytest.fixture(scope="module")
def data_file(tmp_path_factory):
    """``data_file(kind, megabytes of text, "ctf" or "cbf")`` is the path of a generated file."""
    folder = tmp_path_factory.mktemp("sources")

    @functools.cache
    def generate(kind, megabytes, form):
        path = str(folder / f"{kind}{megabytes}.{form}")
        if form == "ctf":
            sources.write_text(path, kind, megabytes)
            return path
        text = sources.deserializer(io, generate(kind, megabytes, "ctf"), kind)
        source = io.MinibatchSource(text, randomize=False, max_sweeps=1)
        with io.CBFWriter(path, source.stream_infos()) as writer:
            while minibatch := source.next_minibatch(20000):
                writer.write(minibatch)
        return path

    yield generate
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("form", ["ctf", "cbf"])
@pytest.mark.parametrize(
    ("kind", "megabytes"),
    [("pixels", 128), ("decimals", 128), ("sentences", 128), ("points", 16), ("pixels", 2), ("sentences", 2)],
)
def test_first_sweep(compare, data_file, form, kind, megabytes):
    title = f"First shuffled sweep, {megabytes} MB of {kind}" + (" as CBF" if form == "cbf" else "")
    compare(title, ["cntk"], "sources.first_sweep", data_file(kind, megabytes, form), kind, rounds=3)


@pytest.mark.parametrize(
    ("kind", "size", "truncation"), [("points", 25, 0), ("pixels", 64, 0), ("sentences", 70, 0), ("sentences", 640, 20)]
)
def test_minibatch(compare, data_file, kind, size, truncation):
    title = f"Next minibatch of {size} samples of {kind}" + (f", truncated to {truncation}" if truncation else "")
    compare(title, ["cntk"], "sources.minibatch", data_file(kind, 2, "ctf"), kind, size, truncation)


def test_from_data(compare):
    compare("Next minibatch of 64 samples from arrays", ["cntk"], "sources.from_data", 64)


def test_user_deserializer(compare):
    compare("Shuffled sweep of a user's deserializer", ["cntk"], "sources.user_deserializer")


@pytest.mark.parametrize("windows", [1, 3, 10])
@pytest.mark.parametrize("kind", ["decimals", "sentences"])
def test_time_follows_the_file_and_memory_the_window(compare, figure, data_file, kind, windows):
    path = data_file(kind, windows * WINDOW_MEGABYTES, "ctf")
    title = f"Sweep of {kind}, {windows} x its {WINDOW_MEGABYTES} MB window"
    figure(f"{title}: growth of peak memory", "MB", "cntkpy", "sources.peak_growth", "cntkpy", path, kind)
    compare(title, [], "sources.first_sweep", path, kind, True, rounds=3)
