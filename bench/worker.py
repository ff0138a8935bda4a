"""Prepares and times workloads for one library. It also runs on the original's Python 3.6.

Each line read is a method of `Workloads` and its arguments, as JSON, and is answered by one line: the method's result,
"unavailable" or "failed".
"""

import gc
import json
import os
import sys
import time
import traceback

import workloads


def seconds_per_call(work, seconds):
    """Over at least so many seconds. The clock is read rarely, since some calls take little longer than that."""
    start, calls, more = time.perf_counter(), 0, 1
    while True:
        for _ in range(more):
            work()
        calls, spent = calls + more, time.perf_counter() - start
        if spent >= seconds:
            return spent / calls
        more = min(calls, int(calls * (seconds / spent - 1)) + 1)


class Workloads:
    def __init__(self):
        self.work, self.latest = {}, {}

    def prepare(self, idiom, workload, arguments, peer):
        """A workload that measures something itself gives its number here."""
        workloads.IDIOM[:] = idiom.split()
        work = workloads.find(workload, peer)(*arguments)
        if not callable(work):
            return float(work)
        self.work[idiom], self.latest[idiom] = work, float("inf")

    def warm(self, idiom, seconds):
        """The first call may compile, and the next few may still be allocating."""
        self.latest[idiom] = seconds_per_call(self.work[idiom], 0)
        if seconds:
            self.latest[idiom] = seconds_per_call(self.work[idiom], seconds)

    def time(self, idiom, seconds):
        # Another library has had the caches, and the threads are asleep.
        if self.latest[idiom] < seconds:
            seconds_per_call(self.work[idiom], seconds / 4)
        self.latest[idiom] = seconds_per_call(self.work[idiom], seconds)
        return self.latest[idiom]

    def clear(self):
        self.work.clear()
        workloads.restore_settings()
        gc.collect()
        # So that the next collection need not walk through the libraries.
        if hasattr(gc, "freeze") and not gc.get_freeze_count():
            gc.freeze()


def main():
    replies, state = os.fdopen(os.dup(1), "w"), Workloads()
    os.dup2(2, 1)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            result = getattr(state, method)(*arguments)
        except workloads.UnavailableError:
            result = "unavailable"
        except Exception:
            traceback.print_exc()
            result = "failed"
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    main()
