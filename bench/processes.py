"""The process of each library, and the alternating rounds in which they are timed."""

import contextlib
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cntkpy-bench"
DEFAULTS = {
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "torch"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
}
# These would hold NumPy's BLAS to another processor's kernels.
DROPPED = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
FEWEST_ROUNDS, FAR_BEHIND, LONG_CALL_SECONDS = 3, 1.5, 0.3


class WorkloadError(Exception):
    """Its argument is "failed" or "unavailable"."""


def python_of(peer):
    """The interpreter that has the peer, if any."""
    return os.environ.get("CNTK_PYTHON") if peer == "cntk" else importlib.util.find_spec(peer) and sys.executable


class Library:
    """Copies of worker.py that all do the same. Between requests they are stopped, with their threads and children."""

    def __init__(self, peer, variables=(), copies=1, cores=None):
        # Workers find the workloads, and the same cntkpy as this process.
        paths = [FOLDER] if peer == "cntk" else [FOLDER, Path(importlib.util.find_spec("cntkpy").origin).parents[1]]
        inherited = {name: value for name, value in os.environ.items() if name not in DROPPED}
        environment = {**DEFAULTS, **inherited, **dict(variables), "PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [python_of(peer), str(FOLDER / "worker.py")]
        if cores:
            command[:0] = "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1, "process_group": 0}
        self.workers = [subprocess.Popen(command, env=environment, **options) for _ in range(copies)]

    @property
    def is_alive(self):
        return all(worker.poll() is None for worker in self.workers)

    def send(self, number):
        for worker in self.workers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, number)

    def ask(self, *request):
        """The largest of the copies' answers."""
        self.send(signal.SIGCONT)
        for worker in self.workers:
            with contextlib.suppress(BrokenPipeError):
                os.write(worker.stdin.fileno(), json.dumps(request).encode() + b"\n")
        answers = [json.loads(worker.stdout.readline() or '"failed"') for worker in self.workers]
        self.send(signal.SIGSTOP)
        for answer in answers:
            if isinstance(answer, str):
                raise WorkloadError(answer)
        return answers[0] and max(answers)

    def close(self):
        """Lets the workers run their exit handlers, briefly."""
        self.send(signal.SIGCONT)
        for worker in self.workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.communicate(timeout=5)
        self.send(signal.SIGKILL)
        for worker in self.workers:
            worker.communicate()


class Race:
    """The entries of one row. An entry's name is its peer, and then any idiom: "torch packed"."""

    def __init__(self):
        self.libraries, self.times, self.failed = {}, {}, []

    def ask(self, entry, method, *arguments):
        try:
            return self.libraries[entry].ask(method, entry.partition(" ")[2], *arguments)
        except WorkloadError as error:
            self.failed += [entry] * (error.args[0] == "failed")
            del self.libraries[entry], self.times[entry]

    def enter(self, entry, library, *workload):
        self.libraries[entry], self.times[entry] = library, []
        return self.ask(entry, "prepare", *workload)

    def warm(self, seconds):
        for entry in list(self.libraries):
            self.ask(entry, "warm", seconds)

    def medians(self):
        return {entry: statistics.median(times) for entry, times in self.times.items() if times}

    def run_round(self, seconds):
        """After a few rounds, leaves out peers that cannot be the fastest, and everything if calls are very long."""
        medians = self.medians()
        fastest = min((median for entry, median in medians.items() if entry != "cntkpy"), default=0)
        is_ample = fastest > LONG_CALL_SECONDS
        for entry, times in list(self.times.items()):
            if len(times) >= FEWEST_ROUNDS and (is_ample or (entry != "cntkpy" and min(times) > FAR_BEHIND * fastest)):
                continue
            times.append(self.ask(entry, "time", seconds))
