"""The fixtures that run workloads, and the tables that end a run. docs/performance.md has the method."""

import contextlib
import os

import pytest
import report
from processes import Library, Race, WorkloadError, python_of

ROUNDS, ROUND_SECONDS = 9, 0.03
RESULTS = {"machine": {}, "rows": {}, "figures": {}}


class WorkerClock:
    """Advances by what workers report, so that pytest-benchmark sees their timings and not the pipe's."""

    __name__ = "worker_clock"
    now = 0.0

    def __call__(self):
        return self.now


CLOCK = WorkerClock()


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run the workloads that take minutes or gigabytes")
    parser.addoption("--headline", action="store_true", help="run only the rows of the page's first table")
    parser.addoption("--peers", help="time only these beside cntkpy, such as torch,compiled,jax; or none")
    parser.addoption("--smoke", action="store_true", help="call everything once; this also fills the compilers' caches")
    parser.addoption("--save", action="store_true", help="replace these rows in results.json, and rewrite the page")


def pytest_configure(config):
    config.addinivalue_line("markers", "huge: runs only with --huge")
    config.option.benchmark_quiet = True
    if config.getoption("--save") and config.getoption("--smoke"):
        raise pytest.UsageError("the times of --smoke are not worth saving")
    unknown = set((config.getoption("--peers") or "none").split(",")) - {*report.PEERS, "compiled", "none"}
    if unknown:
        raise pytest.UsageError(f"--peers takes none, compiled or {', '.join(report.PEERS)}; got {', '.join(unknown)}")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--headline"):
        items[:] = [item for item in items if "compare" in item.fixturenames]
    for item in items:
        item.add_marker(pytest.mark.benchmark(timer=CLOCK))
        if item.get_closest_marker("huge") and not config.getoption("--huge"):
            item.add_marker(pytest.mark.skip(reason="needs --huge"))


def interpreter(peer):
    """The Python that has the peer; skips the test if there is none."""
    return python_of(peer) or pytest.skip(f"{report.PEERS[peer]} is not installed")


def is_chosen(config, entry):
    chosen, (peer, *idiom) = config.getoption("--peers"), entry.split()
    return peer == "cntkpy" or not chosen or ("compiled" if "compiled" in idiom else peer) in chosen.split(",")


def number_from(peer, workload, *arguments, variables=()):
    """What a workload returns in a fresh process."""
    interpreter(peer)
    with contextlib.closing(Library(peer, variables)) as library:
        return library.ask("prepare", "", workload, arguments, None)


def record(request, kind, title, **facts):
    RESULTS[kind][title] = {"file": request.path.stem.removeprefix("test_"), **facts}
    if request.config.getoption("--save"):
        report.save(RESULTS)


def timed(request, race, title, rounds, seconds, is_warmed=True):
    """The race's medians. pytest-benchmark is told the times of its first entry."""

    def one_round():
        race.run_round(seconds)
        CLOCK.now += next(iter(race.times.values()), [0])[-1]

    if request.config.getoption("--smoke"):
        rounds, seconds = 1, 0
    if is_warmed:
        race.warm(seconds if rounds > 3 else 0)
    benchmark = request.getfixturevalue("benchmark")
    # It can be used only once in a test.
    if benchmark.group:
        for _ in range(rounds):
            one_round()
    else:
        benchmark.group = title
        benchmark.pedantic(one_round, rounds=rounds)
    return race.medians()


@pytest.fixture
def data_folder():
    return os.environ.get("CNTKPY_TEST_DATA") or pytest.skip("CNTKPY_TEST_DATA is not set")


@pytest.fixture(scope="module")
def libraries():
    """The running libraries, which the cases of one file share."""
    running = {}
    yield running
    for library in running.values():
        library.close()


@pytest.fixture
def compare(request, libraries):
    """``compare(title, peers, "module.function", *arguments)`` times cntkpy and the peers in alternating rounds.

    Peers are named as in `Race`, and their functions found by `workloads.find`. `cost` is a `floors.Cost`. A row with
    a `target` ratio belongs to the page's first table; the others aim at 1. `conditions` are those of `Library`.
    """
    used = set()

    def library_of(peer, conditions):
        key = peer, repr(conditions)
        if key not in libraries or not libraries[key].is_alive:
            libraries[key] = Library(peer, **conditions)
        used.add(libraries[key])
        return libraries[key]

    def run(title, peers, workload, *arguments, cost=None, target=None, rounds=ROUNDS, **conditions):
        if request.config.getoption("--headline") and not target:
            pytest.skip("not in the first table")
        if cost and not RESULTS["machine"] and not request.config.getoption("--smoke"):
            RESULTS["machine"] = report.describe_machine()
        race = Race()
        for entry in ["cntkpy", *peers]:
            peer = entry.split()[0]
            if is_chosen(request.config, entry) and python_of(peer):
                race.enter(entry, library_of(peer, conditions), workload, arguments, peer)
        # Processes that share the cores need many of the scheduler's turns.
        seconds = ROUND_SECONDS * (5 if "copies" in conditions else 2 if target else 1)
        times = timed(request, race, title, rounds, seconds, is_warmed=rounds > 1)
        record(request, "rows", title, seconds=times, target=target, cost=cost and cost._asdict())
        assert not race.failed

    yield run
    for library in used:
        with contextlib.suppress(WorkloadError):
            library.ask("clear")


@pytest.fixture
def measure(request):
    """``measure(title, peer, "module.function", *arguments)`` times one entry of a row alone, in a fresh process.

    Of several measurements with one title and peer, the table keeps the best. `variables` are added to the
    environment. With `copies`, that many processes run at once and the slowest counts. A workload that times itself
    returns the seconds.
    """

    def run(title, peer, workload, *arguments, rounds=ROUNDS, **conditions):
        if not is_chosen(request.config, peer):
            pytest.skip("not among --peers")
        interpreter(peer)
        race = Race()
        with contextlib.closing(Library(peer, **conditions)) as library:
            own = race.enter(peer, library, workload, arguments, None)
            median = own or timed(request, race, title, rounds, 3 * ROUND_SECONDS).get(peer)
        assert not race.failed
        times = RESULTS["rows"].get(title, {}).get("seconds", {})
        times[peer] = min(median or pytest.skip("unavailable"), times.get(peer, median))
        record(request, "rows", title, seconds=times, target=None, cost=None)
        return times[peer]

    return run


@pytest.fixture
def figure(request):
    """``figure(title, unit, peer, "module.function", *arguments)`` lists the number that a workload returns.

    The workload has a fresh process. A number above the `limit` is marked as short.
    """

    def run(title, unit, peer, workload, *arguments, limit=None, variables=()):
        if not is_chosen(request.config, peer):
            pytest.skip("not among --peers")
        value = number_from(peer, workload, *arguments, variables=variables)
        record(request, "figures", title, value=value, unit=unit, limit=limit)
        return value

    return run


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--save"):
        report.rewrite_page()
    for line in [] if config.getoption("--smoke") else report.summary(RESULTS):
        terminalreporter.line(line)
