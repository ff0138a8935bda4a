"""How many threads this process should use."""

import math
import os
from contextlib import suppress
from pathlib import Path

MAX_THREADS = 256


def _quota(root: Path, membership: Path) -> float:
    """The cores that this process's cgroup and its ancestors allow."""
    folders = [root]
    with suppress(OSError, IndexError):
        own = Path(membership.read_text().split("0::/")[1].strip())
        folders += [root / folder for folder in (own, *own.parents)]
    files = [[folder / "cpu.max"] for folder in folders]
    files.append([root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"])
    limits = [math.inf]
    for paths in files:
        # No limit is written "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            limits += [quota / period] * (quota > 0)
    return min(limits)


def usable_cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """CNTKPY_NUM_THREADS if it is set; otherwise the cores within the affinity mask and the cgroup quota."""
    if text := os.environ.get("CNTKPY_NUM_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise ValueError(f"CNTKPY_NUM_THREADS must be a number from 1 to {MAX_THREADS}, not {text!r}")
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, _quota(root, membership), MAX_THREADS)))
