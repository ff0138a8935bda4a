"""Times one workload in a process of its own. It also runs on the original's Python 3.6.

Arguments: MODULE.FUNCTION within `workloads`, and the function's arguments as JSON. The function prepares the work
and returns a callable that does it once. Each line read gets one round's seconds per call in reply.
A function that measures something itself returns a number instead, which is the only reply.
"""

import importlib
import json
import os
import sys
import time

ROUND_SECONDS = 0.1


def seconds_per_call(work, calls):
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, function = sys.argv[1].rsplit(".", 1)
    work = getattr(importlib.import_module("workloads." + module), function)(*json.loads(sys.argv[2]))
    if not callable(work):
        print(work, file=replies, flush=True)
        return
    calls, seconds = 1, seconds_per_call(work, 1)
    while calls * seconds < 20 * ROUND_SECONDS:
        seconds = seconds_per_call(work, calls)
        if calls * seconds >= ROUND_SECONDS:
            break
        calls *= 2
    for _ in sys.stdin:
        print(seconds_per_call(work, calls), file=replies, flush=True)


main()
