"""Where the time goes. The executor clocks each instruction, and the nodes fused in it share that time evenly."""

import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from cntkpy._core.executor import set_timing_listener
from cntkpy._core.plan_format import Loop, Strips
from cntkpy._graph.function import Function
from cntkpy._graph.walk import calls_under


class _Tally:
    """Seconds, and the runs in which they were spent."""

    def __init__(self) -> None:
        self.seconds: defaultdict[Hashable, float] = defaultdict(float)
        self.runs: Counter[Hashable] = Counter()

    def add_run(self, shares: Iterable[tuple[Hashable, float]]) -> None:
        keys = set()
        for key, seconds in shares:
            self.seconds[key] += seconds
            keys.add(key)
        self.runs.update(keys)

    def take(self, key: Hashable) -> tuple[float, int]:
        """The mean time and the number of runs, which then start again from nothing."""
        runs = self.runs.pop(key, 0)
        return self.seconds.pop(key, 0) / max(runs, 1), runs

    def table(self, title: str) -> str:
        total = sum(self.seconds.values()) or 1
        lines = [f"{title:48} {'runs':>9} {'total ms':>12} {'mean ms':>12} {'share':>7}"]
        for key, seconds in sorted(self.seconds.items(), key=lambda item: -item[1]):
            name = f"{key[0]} {'backward' if key[1] else 'forward'}" if isinstance(key, tuple) else key or "(other)"
            runs = self.runs[key]
            lines.append(
                f"{name:48} {runs:9} {seconds * 1e3:12.3f} {seconds * 1e3 / runs:12.4f} {seconds / total:7.1%}"
            )
        return "\n".join(lines) + "\n"


class _Profile:
    def __init__(self, folder: Path) -> None:
        self.folder, self.kernels, self.nodes, self.is_enabled = folder, _Tally(), _Tally(), False


class _Clocks:
    def __init__(self) -> None:
        self.lock, self.nodes, self.times_nodes = Lock(), _Tally(), False
        self.profile: _Profile | None = None

    def listen(self) -> None:
        set_timing_listener(self.record if self.times_nodes or (self.profile and self.profile.is_enabled) else None)

    def record(self, instructions: Sequence[Any], seconds: Sequence[float]) -> None:
        timed = [pair for pair in zip(instructions, seconds, strict=True) if not isinstance(pair[0], Loop | Strips)]
        shares = [(origin, spent / len(item.origins)) for item, spent in timed for origin in item.origins]
        with self.lock:
            if self.times_nodes:
                self.nodes.add_run(shares)
            if (profile := self.profile) and profile.is_enabled:
                profile.nodes.add_run(shares)
                profile.kernels.add_run((getattr(item, "kernel", "Python"), spent) for item, spent in timed)


_clocks = _Clocks()


def set_node_timing(enable: bool) -> None:
    """Measure the time that each node takes, for `Function.print_node_timing`.

    >>> C.debugging.set_node_timing(True)
    >>> f = C.tanh(C.input_variable(2))
    >>> _ = f.eval([[1, 2]])
    >>> C.debugging.set_node_timing(False)
    >>> f.print_node_timing(file=__import__("sys").stdout)
    Tanh...    forward avg 0.0...s, backward avg 0.000000s (fwd# 1|bwd# 0)
    """
    _clocks.times_nodes = bool(enable)
    _clocks.listen()


def print_node_timing(function: Function, file: Any = None) -> None:
    """Nodes that became views, or were merged with others, have taken no time and are left out."""
    for uid in sorted(call.uid for call in calls_under(function._call, into_blocks=True)):
        with _clocks.lock:
            (forward, forwards), (backward, backwards) = (_clocks.nodes.take((uid, way)) for way in (False, True))
        if forwards or backwards:
            times = f"forward avg {forward:f}s, backward avg {backward:f}s (fwd# {forwards}|bwd# {backwards})"
            print(f"{uid:30} {times}", file=file or sys.stderr)


def start_profiler(dir: str | os.PathLike[str] = "profiler", sync_gpu: bool = True, reserve_mem: int = 0) -> None:
    """Begin a profile, which gathers nothing until `enable_profiler`. `stop_profiler` writes it into the folder.

    >>> C.debugging.start_profiler("profile")
    >>> C.debugging.enable_profiler()
    >>> _ = C.softmax(C.input_variable(2)).eval([[1, 2]])
    >>> print(C.debugging.stop_profiler().read_text())
    Kernel     runs     total ms      mean ms   share
    softmax       1 ... 100.0%
    ...
    """
    folder = Path(dir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    _clocks.profile = _Profile(folder)
    _clocks.listen()


def _set_enabled(is_enabled: bool) -> None:
    if _clocks.profile:
        _clocks.profile.is_enabled = is_enabled
    _clocks.listen()


def enable_profiler() -> None:
    """Gather times from here on, if a profile has been started. A training session does this at each checkpoint."""
    _set_enabled(True)


def disable_profiler() -> None:
    """Pause the gathering."""
    _set_enabled(False)


def stop_profiler() -> Path | None:
    """End the profile, write the time of each kernel and of each node to a new file, and give its path."""
    profile, _clocks.profile = _clocks.profile, None
    _clocks.listen()
    if profile is None:
        return None
    path = profile.folder / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_summary_{os.getpid()}.txt"
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{profile.kernels.table('Kernel')}\n{profile.nodes.table('Node')}")
    return path
