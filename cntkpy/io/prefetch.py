"""Background work that nothing depends on: whoever needs a result that no thread has started on computes it.

`concurrent.futures` would finish its whole queue before Python exits, and its futures never complete in the child of a
fork. Here threads live only while there is work, and a task that nobody holds any longer is not run.
"""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cntkpy._core.cores import usable_cores

MAX_THREADS = 8
EXIT_WAIT_SECONDS = 10


class Task[Result]:
    """Starts `function(*arguments)` in the background. Dropping the task cancels it."""

    def __init__(self, function: Callable[..., Result], *arguments: Any) -> None:
        self._call = function, arguments
        self._results: list[Result] = []
        self._running = threading.Lock()
        self._pool = _pool
        _pool.submit(self)

    def _run(self) -> Result:
        with self._running:
            if not self._results:
                function, arguments = self._call
                self._results.append(function(*arguments))
            return self._results[0]

    def result(self) -> Result:
        """Waits or computes. Work that failed in the background is done again, so it raises in the caller."""
        if self._pool is not _pool:
            # The thread that may hold the lock stayed in the parent process.
            self._pool, self._running = _pool, threading.Lock()
        return self._run()


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: deque[weakref.ref[Task[Any]]] = deque()
        self.threads: set[threading.Thread] = set()
        self.size = min(usable_cores(), MAX_THREADS)

    def submit(self, task: Task[Any]) -> None:
        with self.lock:
            self.waiting.append(weakref.ref(task))
            if len(self.threads) < self.size:
                thread = threading.Thread(target=self.work, name="cntkpy-prefetch", daemon=True)
                with suppress(RuntimeError):  # no thread is to be had
                    thread.start()
                    self.threads.add(thread)

    def work(self) -> None:
        while True:
            with self.lock:
                if not self.waiting:
                    self.threads.discard(threading.current_thread())
                    return
                task = self.waiting.popleft()()
            if task is not None and not task._running.locked():
                with suppress(Exception):
                    task._run()

    def close(self) -> None:
        with self.lock:
            self.size = 0
            self.waiting.clear()
            threads = list(self.threads)
        for thread in threads:
            thread.join(EXIT_WAIT_SECONDS)


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _pool.close())
