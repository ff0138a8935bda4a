"""Memory that outlives a run: parameters, constants, learner state, results and the arenas of plans."""

cimport cython
from cpython.ref cimport Py_REFCNT

import numpy as np

cnp.import_array()

cdef Py_ssize_t CACHE_LINE = 64
cdef Py_ssize_t HUGE_PAGE = 2 << 20
cdef Py_ssize_t held = 0, away = 0
# malloc hands blocks from this size up back to the system, and mapping them again takes longer than most work on them.
cdef Py_ssize_t LEAST_RECYCLED_BYTES = 128 << 10, MOST_RECYCLED_BYTES = 128 << 20, MOST_RECYCLED_BLOCKS = 16
cdef list recycled = []  # the blocks of the latest results


cpdef cnp.ndarray aligned_bytes(Py_ssize_t size):
    """Uninitialised memory that starts on a cache line.

    A large block starts on a huge page, which NumPy asks for from 4 MiB up. Only contiguous physical memory
    spreads evenly over the sets of L2, and weights that nearly fill that cache need it.
    """
    cdef Py_ssize_t alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else CACHE_LINE
    cdef cnp.ndarray block = np.empty(max(size, alignment) + alignment, np.uint8)
    cdef Py_ssize_t skip = -<size_t>cnp.PyArray_DATA(block) % alignment
    return block[skip:skip + size]


cdef cnp.ndarray recycled_block(Py_ssize_t size):
    cdef Py_ssize_t i, total = 0
    for i in range(len(recycled) - 1, -1, -1):
        block = recycled[i]
        # Every view of a block refers to it, so if only the list and this function do, it is free.
        if Py_REFCNT(block) == 2 and size <= cnp.PyArray_DIM(block, 0) <= size + size // 4:
            del recycled[i]
            break
    else:
        block = np.empty(size, np.uint8)
    recycled.append(block)
    for i in range(len(recycled) - 1, -1, -1):
        total += cnp.PyArray_DIM(recycled[i], 0)
        if total > MOST_RECYCLED_BYTES or len(recycled) - i > MOST_RECYCLED_BLOCKS:
            del recycled[:i + 1]
            break
    return block


cdef cnp.ndarray new_result(int rank, cnp.npy_intp* shape, int type_number):
    """An uninitialised array of numbers for the user. A large one takes the memory of one that has been let go."""
    cdef double size = 4 if type_number == cnp.NPY_FLOAT32 else 8
    cdef int axis
    for axis in range(rank):
        size *= shape[axis]
    if not LEAST_RECYCLED_BYTES <= size <= MOST_RECYCLED_BYTES // 2 or not cnp.PyTypeNum_ISFLOAT(type_number):
        return cnp.PyArray_EMPTY(rank, shape, type_number, 0)
    cdef cnp.ndarray block = recycled_block(<Py_ssize_t>size + CACHE_LINE)
    cdef char* data = <char*>cnp.PyArray_DATA(block)
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(rank, shape, type_number, data + -<size_t>data % CACHE_LINE)
    cnp.set_array_base(array, block)
    return array


def held_bytes():
    """The size of all the storages that exist."""
    return held


cdef bint any_away() noexcept:
    """Whether a GPU has newer contents than the host for any storage."""
    return away != 0


@cython.no_gc
cdef class Storage:
    """An array at a fixed address, with a version that lets plans keep what they derived from it.

    A GPU that runs a plan on it keeps a copy. Contents move, either way, only when they are needed and out of date.
    """

    def __init__(self, shape, dtype):
        size = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
        self.host = aligned_bytes(size).view(dtype).reshape(shape)
        global held
        held += size
        self.counted = size

    def __dealloc__(self):
        global held, away
        held -= self.counted
        away -= self.newest is not None

    @property
    def array(self):
        """The contents, to be read now. Change them with `assign`."""
        self.fetch()
        return self.host

    @property
    def shape(self):
        return (<object>self.host).shape

    @property
    def dtype(self):
        return self.host.dtype

    cdef int fetch(self) except -1:
        if self.newest is not None:
            self.newest.hand_back(self)
        return 0

    cdef void set_newest(self, copy) noexcept:
        global away
        away += (copy is not None) - (self.newest is not None)
        self.newest = copy

    @staticmethod
    def holding(value):
        """New storage with a copy of the array `value`."""
        storage = Storage(value.shape, value.dtype)
        storage.assign(value)
        return storage

    def assign(self, value):
        self.host[...] = value
        self.set_newest(None)
        self.version += 1

    def __reduce__(self):
        return _restore, (self.array,)


def _restore(array):
    return Storage.holding(array)
