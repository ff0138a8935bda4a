"""The start and the end of a job of several workers."""

import atexit
import os
import signal
import sys
from dis import opname
from functools import cache
from traceback import walk_stack
from types import FrameType
from typing import Any

from cntkpy._core.cores import launched_ranks
from cntkpy._core.pool import thread_count
from cntkpy._mpi.group import ALONE, Group, flush_output

_END = "the end of the script"


def world() -> Group:
    """All the workers. MPI starts at the first call, if a launcher has started several or the script has started it."""
    return _started() if launched_ranks() > 1 or "mpi4py.MPI" in sys.modules else ALONE


@cache
def _started() -> Group:
    ranks = launched_ranks()
    try:
        import threadpoolctl
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"this process is one of {ranks} ranks, which need MPI to train together: install an MPI library and "
            f"pip install 'cntkpy[mpi]' ({error})"
        ) from None
    if MPI.COMM_WORLD.size == 1:
        if ranks > 1:
            raise RuntimeError(
                f"this process is one of {ranks} ranks, but {MPI.get_vendor()[0]} finds it alone: start the script "
                "with the mpiexec of the MPI library that mpi4py loads"
            )
        return ALONE
    group = Group(MPI.COMM_WORLD.Dup())
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    script = next((frame for frame in frames if frame.f_globals.get("__name__") == "__main__"), None)
    atexit.register(_leave, group, script, os.getpid())
    _give_up_on_errors()
    # NumPy's and SciPy's pools would each take all the host's cores.
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        library.set_num_threads(min(library.num_threads, thread_count()))
    return group


def finish() -> None:
    """Wait until all have finished, serving those that have not; but not on an exception's way through `finally`."""
    with world().unbroken():
        world().meet(_END, serves=sys.exception() is None)


def _leave(group: Group, script: FrameType | None, process: int) -> None:
    if os.getpid() != process or group.mpi.Is_finalized():
        return
    # Python does not tell the exit status. A script that stopped short of its last line may have failed.
    is_complete = script is not None and opname[script.f_code.co_code[script.f_lasti]].startswith("RETURN")
    flush_output()
    with group.unbroken():
        while not group.meet(_END, True, serves=is_complete)[:, 0].all():
            pass


def give_up() -> None:
    """End the job, if there is one, after an error that has been reported.

    Left to itself, a worker that fails waits for the others in MPI's shutdown, or they wait for it in MPI's start.
    """
    if _started.cache_info().currsize and _started().size > 1:
        if not _started().mpi.Is_finalized():
            _started().abort()
    elif launched_ranks() > 1 and "PMI_FD" in os.environ:
        flush_output()
        # MPICH's launcher overlooks an exit status before MPI has started, but not a signal.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _give_up_on_errors() -> None:
    report = sys.excepthook

    def hook(*error: Any) -> None:
        report(*error)
        give_up()

    sys.excepthook = hook


if launched_ranks() > 1:
    _give_up_on_errors()
