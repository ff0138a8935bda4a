"""This process's place among those that a launcher started, and how many threads it should use."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

MAX_THREADS = 256
# Where launchers put the number of ranks in all, the rank on this host, and the number on this host.
_LAUNCHERS = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
]


def _number(name: str) -> int | None:
    # Slurm lists a count for each host, as in "4(x2),3". The first is the largest.
    digits = re.match("[0-9]+", os.environ.get(name, ""))
    return int(digits[0]) if digits else None


def launched_ranks() -> int:
    """How many processes `mpiexec` or `srun` started together with this one; 1 without a launcher."""
    return next(filter(None, (_number(names[0]) for names in _LAUNCHERS)), 1)


def local_place() -> tuple[int, int]:
    """This process's rank among those on its host, and their number; (0, 1) without a launcher."""
    for _, rank, size in _LAUNCHERS:
        if count := _number(size):
            return _number(rank) or 0, count
    return 0, 1


def _affinity(process: int) -> int:
    with suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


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
    """CNTKPY_NUM_THREADS if it is set; otherwise the cores within the affinity mask and the cgroup quota.

    Ranks on one host share the launcher's mask and the quota equally, since the slowest sets the pace.
    """
    if text := os.environ.get("CNTKPY_NUM_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise ValueError(f"CNTKPY_NUM_THREADS must be a number from 1 to {MAX_THREADS}, not {text!r}")
        return int(text)
    ranks = local_place()[1]
    shared = min(_affinity(os.getppid() if ranks > 1 else 0), _quota(root, membership)) / ranks
    return max(1, int(min(_affinity(0), shared, MAX_THREADS)))
