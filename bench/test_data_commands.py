import sys

import pytest
from workloads import data_commands, sources

MEGABYTES = 200
each_kind = pytest.mark.parametrize("kind", ["pixels", "decimals", "sentences"])


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    for path in tmp_path.iterdir():
        path.unlink()


@each_kind
@pytest.mark.parametrize("peer", ["cntkpy", "cntk"])
def test_check(measure, folder, peer, kind):
    sources.write_text(path := f"{folder}/a.ctf", kind, MEGABYTES)
    workload = ("command", "check", path) if peer == "cntkpy" else ("read_through", peer, path, kind)
    measure(f"Check {MEGABYTES} MB of {kind}", peer, f"data_commands.{workload[0]}", *workload[1:], rounds=3)


@each_kind
def test_there_and_back(measure, folder, kind):
    sources.write_text(text := f"{folder}/a.ctf", kind, MEGABYTES)
    for way, paths in ("to", [text, f"{folder}/a.cbf"]), ("back from", [f"{folder}/a.cbf", f"{folder}/b.ctf"]):
        title = f"Convert {MEGABYTES} MB of {kind} {way} CBF"
        measure(title, "cntkpy", "data_commands.command", "convert", *paths, rounds=3)


@pytest.mark.parametrize(("form", "numpy_workload"), [("cbf", "table_to_binary"), ("ctf", "table_to_text")])
@pytest.mark.parametrize("peer", ["cntkpy", "numpy"])
def test_table(measure, folder, peer, form, numpy_workload):
    data_commands.write_table(table := f"{folder}/a.csv", 100)
    paths = table, f"{folder}/a.{form}"
    workload = ("command", "convert", *paths, "--classes", "y=0") if peer == "cntkpy" else (numpy_workload, *paths)
    title = f"Convert a table of 100 MB to {form.upper()}"
    measure(title, peer, f"data_commands.{workload[0]}", *workload[1:], rounds=3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("megabytes", [MEGABYTES, 4 * MEGABYTES])
def test_memory_does_not_follow_the_file(figure, folder, megabytes):
    sources.write_text(f"{folder}/a.ctf", "decimals", megabytes)
    for old, new in ("ctf", "cbf"), ("cbf", "ctf"):
        title = f"Convert {megabytes} MB of decimals, {old.upper()} to {new.upper()}: growth of peak memory"
        figure(title, "MB", "cntkpy", "data_commands.peak_growth", "convert", f"{folder}/a.{old}", f"{folder}/a.{new}")
