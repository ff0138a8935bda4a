"""The fixtures that run workloads, and the table of ratios that ends a run."""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

# By the name of its module. The original runs on the interpreter that CNTK_PYTHON names.
PEERS = {
    "cntkpy": "cntkpy",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "cntk": "CNTK 2.7",
}
SECONDS = defaultdict(dict)
FIGURES = {}
FOLDER = Path(__file__).parent


class WorkerClock:
    """Advances by what workers report, so that pytest-benchmark sees their timings and not the pipe's."""

    __name__ = "worker_clock"
    now = 0.0

    def __call__(self):
        return self.now


CLOCK = WorkerClock()


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run the workloads that take minutes or gigabytes")


def pytest_configure(config):
    config.addinivalue_line("markers", "huge: runs only with --huge")
    config.option.benchmark_quiet = True


def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.benchmark(timer=CLOCK))
        if item.get_closest_marker("huge") and not config.getoption("--huge"):
            item.add_marker(pytest.mark.skip(reason="needs --huge"))


def interpreter(peer):
    """The Python that has the peer; skips the test if there is none."""
    python = os.environ.get("CNTK_PYTHON") if peer == "cntk" else importlib.util.find_spec(peer) and sys.executable
    return python or pytest.skip(f"{PEERS[peer]} is not installed")


def start_worker(peer, workload, arguments, variables=()):
    command = [interpreter(peer), str(FOLDER / "worker.py"), workload, json.dumps(arguments)]
    # Workers find the workloads, and the same cntkpy as this process.
    paths = [FOLDER] if peer == "cntk" else [FOLDER, Path(importlib.util.find_spec("cntkpy").origin).parents[1]]
    environment = {**os.environ, **dict(variables), "PYTHONPATH": os.pathsep.join(map(str, paths))}
    return subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1, env=environment)


def reply(worker):
    return float(worker.stdout.readline() or pytest.fail(f"{worker.args[2]} failed"))


@pytest.fixture
def figure():
    """``figure(title, unit, peer, "module.function", *arguments)`` lists the number that a workload returns."""

    def run(title, unit, peer, workload, *arguments):
        with start_worker(peer, workload, arguments) as worker:
            FIGURES[title] = f"{reply(worker):.3g} {unit}"

    return run


@pytest.fixture
def measure(benchmark):
    """``measure(title, peer, "module.function", *arguments)`` times a function of `workloads`; see worker.py.

    Of several measurements with one title and peer, the table keeps the best. `variables` are added to the
    environment. With `copies`, that many processes run at once and the slowest counts.
    """

    def run(title, peer, workload, *arguments, rounds=9, variables=(), copies=1):
        times = []
        with ExitStack() as stack:
            workers = [stack.enter_context(start_worker(peer, workload, arguments, variables)) for _ in range(copies)]

            def one_round():
                for worker in workers:
                    worker.stdin.write("\n")
                times.append(max(map(reply, workers)))
                CLOCK.now += times[-1]

            benchmark.group = title
            benchmark.pedantic(one_round, rounds=rounds)
        SECONDS[title][peer] = min(statistics.median(times), SECONDS[title].get(peer, float("inf")))
        return SECONDS[title][peer]

    return run


def duration(seconds):
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1 or pair[1] == 1e6
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def pytest_terminal_summary(terminalreporter):
    if FIGURES:
        terminalreporter.section("other figures")
    for title, value in FIGURES.items():
        terminalreporter.line(f"| {title} | {value} |")
    peers = [peer for peer in PEERS if any(peer in times for times in SECONDS.values())]
    if not peers:
        return
    rows = [["Workload", *(PEERS[peer] for peer in peers), "Fastest peer / cntkpy"], ["---"] * (len(peers) + 2)]
    for title, times in SECONDS.items():
        others = [seconds for peer, seconds in times.items() if peer != "cntkpy"]
        ratio = f"{min(others) / times['cntkpy']:.2f}x" if others and "cntkpy" in times else ""
        rows.append([title, *(duration(times[peer]) if peer in times else "" for peer in peers), ratio])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    terminalreporter.section("median time of one call")
    for row in rows:
        terminalreporter.line("| " + " | ".join(map(str.ljust, row, widths)) + " |")
