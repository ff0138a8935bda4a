"""The thread pool: workers that spin briefly, then sleep.

Share i of a job is offered to worker i, so a thread meets the same data, still in its cache, at every step. The
caller runs share 0 and then any share not yet picked up: a sleeping or descheduled worker never holds a job up.
A caller that finds the pool taken runs all the shares itself. Workers adopt the caller's treatment of
subnormal numbers, so the results are the same in each case.
"""

from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.stdlib cimport posix_memalign

from cntkpy._core.abi cimport SCRATCH_BYTES, Share, Task

import os

from cntkpy._core.cores import MAX_THREADS, usable_cores


cdef extern from "Python.h":
    # Declared without `except`: the error stays set until `dismiss` passes it on.
    int PyErr_CheckSignals()
    unsigned long thread_identity "PyThread_get_thread_ident"() nogil

cdef extern from "platform.h" nogil:
    int atomic_read(int*)
    void atomic_write(int*, int)
    void atomic_release(int*, int)
    bint atomic_replace(int*, int, int)
    void spin_hint()
    void prefetch_job(const void*)
    double clock_seconds(bint coarse)
    void flush_subnormals(bint)
    bint flushes_subnormals()

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_sigmask(int, const sigset_t*, sigset_t*)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int sched_yield()

cdef enum:
    IDLE, OFFERED, TAKEN
    SPINS_BETWEEN_YIELDS = 512
    MAILBOX_BYTES = 512  # whole cache lines

cdef double SPIN_SECONDS = 0.001
cdef double POLL_SECONDS = 0.05

cdef struct Mailbox:
    int state
    int asleep
    Task task
    void* job
    Share share
    int resting
    bint flushes
    bint started
    pthread_mutex_t mutex
    pthread_cond_t wake

cdef Py_ssize_t capacity = MAX_THREADS
cdef Py_ssize_t threads = usable_cores()
cdef char* mailboxes = NULL
cdef int pool_taken = 0
cdef Team* free_teams = NULL


cdef inline Mailbox* mailbox(Py_ssize_t index) noexcept nogil:
    return <Mailbox*>(mailboxes + index * MAILBOX_BYTES)


cdef char* allocate(size_t size) noexcept nogil:
    cdef void* memory = NULL
    return <char*>NULL if posix_memalign(&memory, 4096, size) else <char*>memory


cdef void await_offer(Mailbox* box) noexcept nogil:
    cdef double deadline = 0
    cdef int spins = 0
    while atomic_read(&box.state) != OFFERED:
        spin_hint()
        spins += 1
        if spins % SPINS_BETWEEN_YIELDS:
            continue
        sched_yield()
        if deadline == 0:
            deadline = clock_seconds(False) + SPIN_SECONDS
        elif atomic_read(&box.resting) or clock_seconds(False) > deadline:
            pthread_mutex_lock(&box.mutex)
            atomic_write(&box.asleep, 1)
            if atomic_read(&box.state) != OFFERED:
                pthread_cond_wait(&box.wake, &box.mutex)
            atomic_write(&box.asleep, 0)
            atomic_write(&box.resting, 0)
            pthread_mutex_unlock(&box.mutex)
            deadline = 0


cdef void* work(void* argument) noexcept nogil:
    cdef Mailbox* box = <Mailbox*>argument
    while True:
        await_offer(box)
        prefetch_job(box.job)
        if atomic_replace(&box.state, OFFERED, TAKEN):
            if flushes_subnormals() != box.flushes:
                flush_subnormals(box.flushes)
            box.task(box.job, &box.share)
            atomic_release(&box.state, IDLE)


cdef void start_worker(Mailbox* box) noexcept nogil:
    """If no thread can be had, the caller finds its offers untaken and does the work."""
    cdef pthread_t thread
    cdef sigset_t everything, previous
    box.started = True
    box.share.scratch = allocate(SCRATCH_BYTES)
    pthread_mutex_init(&box.mutex, NULL)
    pthread_cond_init(&box.wake, NULL)
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    if box.share.scratch != NULL and pthread_create(&thread, NULL, work, box) == 0:
        pthread_detach(thread)
    pthread_sigmask(SIG_SETMASK, &previous, NULL)


cdef void offer(Team* team, Task task, void* job, Py_ssize_t index, Py_ssize_t shares) noexcept nogil:
    cdef Mailbox* box = mailbox(index)
    if not box.started:
        start_worker(box)
    box.task, box.job, box.flushes = task, job, flushes_subnormals()
    box.share.team, box.share.index, box.share.count = team, index, shares
    atomic_write(&box.state, OFFERED)
    if atomic_read(&box.asleep) and atomic_replace(&box.asleep, 1, 0):
        pthread_mutex_lock(&box.mutex)
        pthread_mutex_unlock(&box.mutex)
        pthread_cond_signal(&box.wake)


cdef void run(Team* team, Task task, void* job, Py_ssize_t shares) noexcept nogil:
    cdef Share share
    cdef Mailbox* box
    cdef Py_ssize_t index
    cdef int spins = 0
    share.team, share.index, share.count, share.scratch = team, 0, shares, team.scratch
    if shares == 1 or not atomic_replace(&pool_taken, 0, 1):
        for index in range(shares):
            share.index = index
            task(job, &share)
        return
    for index in range(1, shares):
        offer(team, task, job, index, shares)
    task(job, &share)
    for index in range(1, shares):
        box = mailbox(index)
        if atomic_read(&box.state) == OFFERED and atomic_replace(&box.state, OFFERED, IDLE):
            share.index = index
            task(job, &share)
    for index in range(1, shares):
        while atomic_read(&mailbox(index).state) != IDLE:
            spin_hint()
            spins += 1
            if spins % SPINS_BETWEEN_YIELDS == 0:
                sched_yield()
                interrupted(team)
    atomic_release(&pool_taken, 0)


cdef void rest_workers() noexcept nogil:
    """Have spinning workers sleep now, because another pool needs the cores."""
    cdef Py_ssize_t index
    for index in range(1, threads):
        if not atomic_read(&mailbox(index).asleep):
            atomic_write(&mailbox(index).resting, 1)


cdef bint signal_raised() noexcept with gil:
    return PyErr_CheckSignals() != 0


cdef bint interrupted(Team* team) noexcept nogil:
    """Whether to abandon the work. On the caller's thread, this runs Python's signal handlers now and then."""
    if atomic_read(&team.stopped):
        return True
    if team.interruptible and clock_seconds(True) > team.next_poll and thread_identity() == team.owner:
        if signal_raised():
            atomic_write(&team.stopped, 1)
            return True
        team.next_poll = clock_seconds(True) + POLL_SECONDS
    return False


cdef Team* hire() except NULL:
    global free_teams
    cdef Team* team = free_teams
    if team == NULL:
        team = <Team*>calloc(1, sizeof(Team))
        if team != NULL:
            team.scratch = allocate(SCRATCH_BYTES)
        if team == NULL or team.scratch == NULL:
            free(team)
            raise MemoryError()
        team.run, team.interrupted = run, interrupted
    free_teams = team.next_free
    team.threads, team.owners, team.interruptible, team.stopped = threads, threads, True, 0
    team.owner, team.next_poll = thread_identity(), clock_seconds(True) + POLL_SECONDS
    return team


cdef int dismiss(Team* team) except -1:
    global free_teams
    team.next_free = free_teams
    free_teams = team
    return -1 if team.stopped else 0


def thread_count():
    return threads


def set_thread_count(Py_ssize_t count):
    """Set the threads of Matrix, TensorView and the plans compiled from now on."""
    global threads
    if not 1 <= count <= capacity:
        raise ValueError(f"the thread count must be from 1 to {capacity}, not {count}")
    threads = count


def _forget_workers():
    global mailboxes, pool_taken
    if mailboxes == NULL:
        mailboxes = allocate(capacity * MAILBOX_BYTES)
    if mailboxes == NULL:
        raise MemoryError()
    memset(mailboxes, 0, capacity * MAILBOX_BYTES)
    pool_taken = 0


assert sizeof(Mailbox) <= MAILBOX_BYTES
_forget_workers()
# Threads do not survive a fork; the child starts its own on first use.
os.register_at_fork(after_in_child=_forget_workers)
