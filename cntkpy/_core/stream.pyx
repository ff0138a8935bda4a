"""Repeats a forward pass whose like has been seen before, in less time than Python takes to check one array.

Nothing is diagnosed here: whatever is not exactly as a plan needs it is left to the caller.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_SIZE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object new_array "PyArray_NewFromDescr"(
        PyTypeObject*, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, PyObject*
    )
    int set_base "PyArray_SetBaseObject"(cnp.ndarray, object) except -1

cdef enum:
    MAX_AXES = 64


@cython.final
cdef class Port:
    """An input or an output: the type and shape of a sample, and whether there can be several."""

    cdef cnp.dtype dtype
    cdef vector[cnp.npy_intp] shape
    cdef Py_ssize_t size
    cdef bint is_dynamic, is_sparse

    def __init__(self, dtype, tuple shape, bint is_dynamic, bint is_sparse):
        if len(shape) >= MAX_AXES or min(shape, default=1) < 1:
            raise ValueError(f"a port cannot have the shape {shape}")
        self.dtype, self.shape, self.is_dynamic, self.is_sparse, self.size = dtype, shape, is_dynamic, is_sparse, 1
        for size in shape:
            self.size *= size

    cdef bint ends(self, cnp.ndarray array) noexcept:
        """Whether the array is flat, has a row for each sample, or ends in the shape of a sample."""
        cdef int axis, rank = cnp.PyArray_NDIM(array), leading = rank - <int>self.shape.size()
        if rank == 1 or (rank == 2 and cnp.PyArray_DIM(array, 1) == self.size):
            return True
        if not 0 <= leading <= 1:
            return False
        for axis in range(leading, rank):
            if cnp.PyArray_DIM(array, axis) != self.shape[axis - leading]:
                return False
        return True

    cdef Py_ssize_t room(self, array) noexcept:
        """The elements of an array that a plan can use in place; otherwise -1."""
        if holds(array, self.dtype.type_num) and self.ends(<cnp.ndarray>array):
            return elements(<cnp.ndarray>array)
        return -1

    cdef cnp.ndarray samples(self, cnp.ndarray array, Py_ssize_t count):
        """The first samples of a contiguous array, shaped for a plan."""
        cdef cnp.npy_intp shape[MAX_AXES]
        cdef int axis, rank = self.shape.size()
        shape[0] = count
        for axis in range(rank):
            shape[axis + self.is_dynamic] = self.shape[axis]
        return view(array, rank + self.is_dynamic, shape)

    cdef cnp.ndarray filled(self, cnp.ndarray buffer, Py_ssize_t count):
        """The part of a buffer that holds `count` samples, in the buffer's own form."""
        cdef cnp.npy_intp length = count * self.size
        if cnp.PyArray_NDIM(buffer) == 1:
            return view(buffer, 1, &length)
        if elements(buffer) == length:
            return view(buffer, cnp.PyArray_NDIM(buffer), cnp.PyArray_DIMS(buffer))
        return buffer[:count]


cdef inline cnp.ndarray view(cnp.ndarray array, int rank, const cnp.npy_intp* shape):
    cdef cnp.dtype dtype = array.descr
    cdef int flags = cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE
    # Both calls take over a reference.
    Py_INCREF(dtype)
    cdef cnp.ndarray result = <cnp.ndarray>new_array(
        <PyTypeObject*>cnp.ndarray, dtype, rank, shape, NULL, cnp.PyArray_DATA(array), flags, NULL
    )
    Py_INCREF(array)
    set_base(result, array)
    return result


cdef inline bint lists(buffers, Py_ssize_t count) noexcept:
    return (type(buffers) is list or type(buffers) is tuple) and Py_SIZE(buffers) == count


cdef inline bint holds(array, int type_number) noexcept:
    if not cnp.PyArray_CheckExact(array):
        return False
    return cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array) and cnp.PyArray_TYPE(<cnp.ndarray>array) == type_number


cdef inline Py_ssize_t elements(cnp.ndarray array) noexcept:
    cdef Py_ssize_t axis, count = 1
    for axis in range(cnp.PyArray_NDIM(array)):
        count *= cnp.PyArray_DIM(array, axis)
    return count


cdef inline char* end_of(cnp.ndarray array) noexcept:
    return cnp.PyArray_BYTES(array) + elements(array) * cnp.PyArray_ITEMSIZE(array)


cdef inline bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return cnp.PyArray_BYTES(a) < end_of(b) and cnp.PyArray_BYTES(b) < end_of(a)


cdef Py_ssize_t take_sparse(Port port, data, list arrays) except -2:
    """Append the offsets, indices and values. Returns the number of samples, or -1. The plan checks the indices."""
    if isinstance(data, tuple) and len(<tuple>data) == 3:
        values, indices, offsets = (<tuple>data)[0], (<tuple>data)[1], (<tuple>data)[2]
    elif getattr(data, "format", None) == "csr" and data.shape[1:] == (port.size,):
        values, indices, offsets = data.data, data.indices, data.indptr
    else:
        return -1
    if holds(offsets, cnp.NPY_INT32):
        offsets = cnp.PyArray_Cast(offsets, cnp.NPY_INT64)
    if not (holds(values, port.dtype.type_num) and holds(indices, cnp.NPY_INT32) and holds(offsets, cnp.NPY_INT64)):
        return -1
    if cnp.PyArray_NDIM(values) != 1 or cnp.PyArray_NDIM(indices) != 1 or cnp.PyArray_NDIM(offsets) != 1:
        return -1
    cdef const int64_t* offset = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef Py_ssize_t step, steps = len(offsets) - 1
    if steps < 1 or offset[0] != 0 or offset[steps] != len(indices) or len(values) != len(indices):
        return -1
    for step in range(steps):
        if offset[step + 1] < offset[step]:
            return -1
    arrays.extend((offsets, indices, values))
    return steps


@cython.final
cdef class Route:
    """A plan with everything that it needs for inputs of certain lengths.

    The arrays of a pass are numbered: the inputs' (three for a sparse one), then those of the state.

    Args:
        feeds: For each feed its array, or the number of the pass's array.
        counts: The plan's row counts.
        counted: Pairs of a row count's position and the number of the array whose length it is.
        samples: How many samples each output gets.
        state: Arrays like those in which the plan leaves its state.
    """

    cdef object run
    cdef list feeds, counts, state
    cdef vector[Py_ssize_t] sources, counted, samples

    def __init__(self, plan, list feeds, list counts, list counted, list samples, list state):
        self.run, self.feeds, self.counts, self.samples, self.state = plan.run, feeds, counts, samples, state
        self.sources = [feed if type(feed) is int else -1 for feed in feeds]
        self.counted = [number for pair in counted for number in pair]


@cython.final
cdef class Stream:
    """The recurrent state of one sequence. `routes` are keyed by whether it carries on, then the inputs' lengths."""

    cdef public list state
    cdef public bint busy
    cdef list inputs, outputs, spare
    cdef dict routes
    cdef bint is_recurrent

    def __init__(self, list inputs, list outputs, dict routes, bint is_recurrent):
        self.inputs, self.outputs, self.routes, self.is_recurrent = inputs, outputs, routes, is_recurrent

    def run(self, inputs, outputs, reset):
        """The filled parts of the outputs; or None, with nothing changed, unless all is in order and has a route."""
        cdef bint carries_on = self.is_recurrent and not reset
        if not self.routes or self.busy or (carries_on and self.state is None):
            return None
        if not lists(inputs, len(self.inputs)) or not (outputs is None or lists(outputs, len(self.outputs))):
            return None
        cdef list key = [carries_on], arrays = [], targets = [], results = []
        cdef Py_ssize_t i, count
        cdef cnp.npy_intp length
        cdef Port port
        for i in range(len(self.inputs)):
            port, data = <Port?>self.inputs[i], inputs[i]
            if port.is_sparse:
                count = take_sparse(port, data, arrays)
            else:
                length = port.room(data)
                count = length // port.size
                if count < 1 or count * port.size != length:
                    return None
                arrays.append(port.samples(<cnp.ndarray>data, count))
            key.append(count)
        cdef Route route = self.routes.get(tuple(key))
        if route is None:
            return None
        for i in range(len(self.outputs)):
            port, count = <Port?>self.outputs[i], route.samples[i]
            length = count * port.size
            buffer = cnp.PyArray_EMPTY(1, &length, port.dtype.type_num, 0) if outputs is None else outputs[i]
            if port.room(buffer) < length:
                return None
            target = port.samples(<cnp.ndarray>buffer, count)
            for other in arrays:
                if overlap(target, <cnp.ndarray>other):
                    return None
            for other in targets:
                if overlap(target, <cnp.ndarray>other):
                    return None
            targets.append(target)
            results.append(buffer if outputs is None else port.filled(<cnp.ndarray>buffer, count))
        if carries_on:
            arrays += self.state
        return results if self.follow(route, arrays, targets) else None

    cdef bint follow(self, Route route, list arrays, list targets) except -1:
        cdef list feeds = route.feeds[:], counts = route.counts, written = None
        cdef Py_ssize_t i
        for i in range(len(feeds)):
            if route.sources[i] >= 0:
                feeds[i] = arrays[route.sources[i]]
        if route.counted.size():
            counts = counts[:]
            for i in range(0, <Py_ssize_t>route.counted.size(), 2):
                counts[route.counted[i]] = len(arrays[route.counted[i + 1]])
        self.busy = self.is_recurrent
        try:
            if self.is_recurrent:
                # The new state goes elsewhere, so a run that fails leaves the old one.
                written = self.spare or [like.copy() for like in route.state]
                targets += written
            if route.run(feeds, counts, targets) is None:
                return False
        finally:
            self.busy = False
        self.state, self.spare = written, self.state
        return True
