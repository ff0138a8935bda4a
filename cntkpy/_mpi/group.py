"""Some workers, and what they do together.

Whatever they do together starts with a meeting, at which each says what it has come for. That is what keeps a job from
hanging. If some have come for a duty, such as a training step, the others take part in it with no data and then ask
again. Any other disagreement is an error on every worker.
"""

import os
import platform
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, NamedTuple, NoReturn

import numpy as np

# A waiting worker spins, then yields, then sleeps. A yield that lasts CROWDED_SECONDS has let something else run.
SPIN_SECONDS, PATIENT_SECONDS, LONGEST_NAP_SECONDS, CROWDED_SECONDS = 2e-5, 0.02, 2e-3, 1e-3
_crowded_until = 0.0
_NUMBERS = 3
_POOLING, _NO_DUTY = 2**40, np.inf


class Duty(NamedTuple):
    """What waiting workers join. The lowest number goes first, and means the same on all workers."""

    number: int
    name: str


def wait_until(is_done: Callable[[], bool]) -> None:
    """MPI's own waiting spins, which starves the workers that are waited for if they share its core.

    This one offers its core between looks. If something takes the offer, the core is crowded, and a sleeper gets it
    back sooner than one that has yielded.
    """
    global _crowded_until
    start = time.perf_counter()
    while not is_done():
        now = time.perf_counter()
        if now < start + SPIN_SECONDS:
            continue
        if now < _crowded_until or now > start + PATIENT_SECONDS:
            time.sleep(min((now - start) / 1000, LONGEST_NAP_SECONDS) + 1e-6)
        else:
            os.sched_yield()
            if time.perf_counter() > now + CROWDED_SECONDS:
                _crowded_until = time.perf_counter() + PATIENT_SECONDS * 5


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


class Group:
    """The workers of an mpi4py communicator; or, with None, this process alone.

    Attributes:
        servers: For each duty's number, what a waiting worker does. It gets what `meet` returns to the others.
        needs_polling: Whether the workers are on several hosts, and a second thread may call MPI.
        bytes_sent: The numbers that this worker has given to MPI to be added up.
    """

    def __init__(self, comm: Any = None) -> None:
        self.comm, self.bytes_sent = comm, 0
        self.rank: int = 0 if comm is None else comm.rank
        self.size: int = 1 if comm is None else comm.size
        self.servers: dict[int, Callable[[np.ndarray], Any]] = {_POOLING: self._pool_nothing}
        self.hosts = [platform.node()]
        self.duty_numbers = count()
        self._has_served = False
        if comm is not None:
            from mpi4py import MPI
            from mpi4py.util import pkl5

            self.mpi, self._objects = MPI, pkl5.Intracomm(comm)
            neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED)
            self.needs_polling = neighbours.size < self.size and MPI.Query_thread() >= MPI.THREAD_SERIALIZED
            neighbours.Free()
            self.hosts = self.gathered(platform.node())

    def subgroup(self, ranks: Sequence[int]) -> Group:
        """Only the members call this."""
        return Group(self.comm.Create_group(self.comm.group.Incl(ranks)) if len(ranks) > 1 else None)

    def meet(self, purpose: str | Duty, *numbers: float, serves: bool = True) -> np.ndarray:
        """Wait for the others, and return each worker's numbers as a row: zeros for those that only serve a duty."""
        if self.size == 1:
            return np.array([numbers], np.float64)
        duty, name = purpose if isinstance(purpose, Duty) else (_NO_DUTY, purpose)
        own = np.array([duty, zlib.crc32(name.encode()), *numbers] + [0] * (_NUMBERS - len(numbers)), np.float64)
        while True:
            table = np.empty((self.size, len(own)))
            wait_until(self.comm.Iallgather(own, table).Test)
            if len({*map(tuple, table[:, :2].tolist())}) == 1:
                return table[:, 2:]
            if (first := table[:, 0].min()) == _NO_DUTY:
                raise RuntimeError(f"the workers are out of step: {_listing(self.gathered(name))}")
            table[table[:, 0] != first] = 0
            if first == duty:
                return table[:, 2:]
            if not serves:
                raise RuntimeError("this worker's script has stopped short, and the others still need it")
            if not self._has_served:
                self._has_served = True
                print(f"Worker {self.rank} is at {name}; it joins the others' steps without data", file=sys.stderr)
            with self.unbroken():
                self.servers[int(first)](table[:, 2:])

    def any(self, purpose: str, is_true: bool) -> bool:
        """Whether it holds for some worker."""
        return is_true if self.size == 1 else bool(self.meet(purpose, is_true)[:, 0].any())

    def pool(self, purpose: str, vector: np.ndarray) -> None:
        """Add up a float64 vector in place, as the last of duties: workers that wait elsewhere add zeros."""
        self.meet(Duty(_POOLING, purpose), len(vector))
        with self.unbroken():
            self.add_in_place(vector)

    def _pool_nothing(self, table: np.ndarray) -> None:
        self.add_in_place(np.zeros(int(table[:, 0].max())))

    def gathered[Result](self, value: Result) -> list[Result]:
        """Each worker's value. Like `shared`, this follows a meeting."""
        return [value] if self.size == 1 else self._objects.allgather(value)

    def shared[Result](self, value: Result, root: int = 0) -> Result:
        """The value of one worker."""
        return value if self.size == 1 else self._objects.bcast(value, root)

    def on_main[Result](self, purpose: str, work: Callable[[], Result]) -> Result:
        """Have worker 0 do something. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: tuple[Any, Exception | None] = None, None
        self.meet(purpose)
        if not self.rank:
            try:
                outcome = work(), None
            except Exception as error:
                outcome = None, error
        self.meet(purpose)
        with self.unbroken():
            copy = self.shared(outcome)
        result, failure = copy if self.rank else outcome
        if failure is not None:
            raise failure
        return result

    def broadcast(self, array: np.ndarray, root: int) -> np.ndarray:
        """Overwrite a contiguous array with that of one worker."""
        wait_until(self.comm.Ibcast(array.reshape(-1), root).Test)
        return array

    def add_in_place(self, array: np.ndarray) -> None:
        """MPI's own sum, which is the quickest for a few numbers."""
        self.bytes_sent += array.nbytes
        wait_until(self.comm.Iallreduce(self.mpi.IN_PLACE, array).Test)

    def swap(self, outgoing: Iterable[np.ndarray], incoming: Iterable[np.ndarray], tag: int) -> Callable[[], bool]:
        """Start to send an array to each of `peers`, and to receive one. The result says whether that has ended."""
        requests = [self.comm.Irecv(array, peer, tag) for array, peer in zip(incoming, self.peers, strict=True)]
        for array, peer in zip(outgoing, self.peers, strict=True):
            requests.append(self.comm.Isend(array, peer, tag))
            self.bytes_sent += array.nbytes
        return lambda: self.mpi.Request.Testall(requests)

    @property
    def peers(self) -> list[int]:
        """The others, starting after this worker, so that all do not send to the same one at once."""
        return [*range(self.rank + 1, self.size), *range(self.rank)]

    @contextmanager
    def unbroken(self) -> Iterator[None]:
        """For work that the others wait on. An exception in it ends the job, since nothing could take it up again."""
        try:
            yield
        except BaseException:
            if self.size == 1:
                raise
            traceback.print_exc()
            self.abort()

    def abort(self) -> NoReturn:
        world = self.mpi.COMM_WORLD
        print(f"Worker {world.rank} of {world.size} has failed, which ends the job", file=sys.stderr)
        flush_output()
        # The launcher drops the output that it has not yet passed on.
        time.sleep(0.2)
        world.Abort(1)
        os._exit(1)


ALONE = Group()


def _listing(purposes: list[str]) -> str:
    return "; ".join(f"worker {purposes.index(purpose)} is at {purpose}" for purpose in dict.fromkeys(purposes))
