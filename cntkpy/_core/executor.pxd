cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from cntkpy._core.abi cimport Kernel, Team, Tensor


cdef struct Binding:
    Tensor tensor
    Py_ssize_t buffer, offset, rows, step_bytes, place_bytes
    bint in_step

cdef struct Step:
    Kernel kernel  # NULL for a plan_format.Loop or Strips, whose numbers are the options
    const Binding* bindings
    Py_ssize_t count
    const int64_t* options

cdef struct Slot:
    int type_number
    Py_ssize_t rows
    int rank
    const Py_ssize_t* shape

cdef struct Frame:
    char** addresses
    char** tables  # the same, but on the host: loops read their steps there
    Py_ssize_t* counts
    Team* team
    Py_ssize_t first_row, step_rows
    const Step* steps
    double* seconds  # for each step, or NULL
    PyObject* host
    Py_ssize_t first_place


cdef class Host:
    cdef object instructions, context, memory, error

    cdef cnp.ndarray array(self, const Binding* binding, cnp.dtype dtype, const Frame* frame)
    cdef int call(self, item, list arrays, first_row) except -1


cdef class Workspace:
    cdef vector[char*] addresses
    cdef vector[Py_ssize_t] counts, placed_counts
    cdef cnp.ndarray arena


cdef class Plan:
    cdef readonly object source, device
    cdef object feed_type  # of the arrays that it takes besides NumPy's
    cdef vector[Step] steps
    cdef vector[Binding] bindings
    cdef vector[Slot] feeds, results
    cdef vector[int64_t] options
    cdef vector[Py_ssize_t] sizes, region_bytes, temporary_rows, temporary_offsets
    cdef list storages, watched, written, idle
    cdef Py_ssize_t prelude, commit, threads
    cdef uint64_t prepared
    cdef bint has_callbacks

    cdef list kernels(self, list instructions)
    cdef const Py_ssize_t* keep(self, tuple sizes) except? NULL
    cdef Binding binding(self, operand) except *
    cdef Slot slot(self, port) except *
    cdef Workspace new_workspace(self)
    cdef Py_ssize_t place_temporaries(self, const Py_ssize_t* counts, char** addresses, char* arena) except -1
    cdef uint64_t watched_version(self) noexcept
    cdef int refuse(self, Py_ssize_t step, double fault) except -1
    cdef int execute(self, Workspace space, list feeds, list results, context) except -1
    cdef bind_and_run(self, list feeds, list counts, list results, context)


cdef object current_listener()
cdef const Step* replay(const Step* step, const Step* end, Frame* frame) noexcept nogil
