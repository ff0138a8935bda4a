"""Single kernel calls on NumPy arrays, with the checks that keep bad operands away from the kernels."""

from libc.stdint cimport int64_t

from cntkpy._core cimport blas
from cntkpy._core.abi cimport Kernel, Team
from cntkpy._core.pool cimport dismiss, hire

from importlib import import_module

import numpy as np

from cntkpy._core import backend
from cntkpy._core.devices import CPU, is_on_gpu
from cntkpy._core.scalar_table import OPCODES, REDUCTIONS, SCALAR_OPS

cnp.import_array()

cdef dict KERNELS = backend.KERNELS
cdef dict SIGNATURES = {name: (OPCODES[name], op.arity) for name, op in SCALAR_OPS.items()}
cdef dict FOLDS = {name: code for code, name in enumerate(REDUCTIONS)}
cdef int64_t PRODUCT = OPCODES["elementwise_product"], MULTIPLY_ADD = OPCODES["multiply_add"], COPY = OPCODES["copy"]
# Below this, the GIL is kept: winning it back from a busy thread would cost far more than the work.
cdef double LEAST_WORK_WITHOUT_GIL = 20000


cdef cnp.ndarray real_array(source):
    """A view of float32 or float64 data. Lists and integer arrays have no such memory, and are copied to float32."""
    cdef cnp.ndarray array
    if cnp.PyArray_Check(source) or not hasattr(source, "__dlpack__"):
        array = np.asarray(source)
    elif is_on_gpu(source):
        array = import_module("cntkpy._core.cuda.dlpack").adopt(source)
    else:
        array = np.from_dlpack(source)
    if not is_remote(array) and (
        array.dtype.kind in "iub" or (array.dtype.kind == "f" and isinstance(source, (list, tuple, int, float)))
    ):
        return array.astype(np.float32)
    if array.dtype != np.float32 and array.dtype != np.float64:
        raise TypeError(f"elements must be float32 or float64 in the machine's byte order, not {array.dtype}")
    if not cnp.PyArray_ISALIGNED(array):
        raise ValueError("the array's elements are not aligned in memory; pass a copy")
    return array.view()


cdef cnp.ndarray moved(cnp.ndarray array, device):
    """The array itself if it is on the device, and otherwise a copy there."""
    if is_remote(array) and array.device is not device:
        array = array.to_host()
    if is_remote(array) or device is CPU:
        return array
    return import_module("cntkpy._core.cuda.arrays").from_host(device, array)


cdef cnp.ndarray beside(cnp.ndarray result, cnp.ndarray array):
    """An input, where the result is. Only the host's arrays are copied without being asked."""
    if is_remote(array) and not (is_remote(result) and array.gpu is result.gpu):
        place = result.device if is_remote(result) else CPU
        raise ValueError(f"an input is on {array.device} but the result is on {place}; `to` moves either")
    return moved(array, result.device) if is_remote(result) and not is_remote(array) else array


cdef cnp.ndarray empty_beside(cnp.ndarray other, shape, dtype):
    return other.empty(shape, dtype) if is_remote(other) else np.empty(shape, dtype)


cdef tuple shape_of(cnp.ndarray array):
    return (<object>array).shape


cdef void describe(Tensor* tensor, Geometry* geometry, cnp.ndarray array, int rank) noexcept:
    """The array as a tensor of one row, with axes of size 1 in front up to `rank`."""
    cdef int axis, missing = rank - cnp.PyArray_NDIM(array)
    cdef int shift = 3 if cnp.PyArray_ITEMSIZE(array) == 8 else 2
    tensor[0] = Tensor(<char*>cnp.PyArray_DATA(array), 1, 0, 1, rank, &geometry.shape[0], &geometry.strides[0])
    for axis in range(rank):
        geometry.shape[axis] = 1 if axis < missing else cnp.PyArray_DIM(array, axis - missing)
        geometry.strides[axis] = 0 if axis < missing else cnp.PyArray_STRIDE(array, axis - missing) >> shift
        tensor.size *= geometry.shape[axis]


cdef inline char* bound(cnp.ndarray array, bint upper) noexcept:
    cdef char* address = <char*>cnp.PyArray_DATA(array) + upper * cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        if (cnp.PyArray_STRIDE(array, axis) > 0) == upper:
            address += (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
    return address


cdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return bound(a, False) < bound(b, True) and bound(b, False) < bound(a, True)


cdef int check_result(str operation, cnp.ndarray result) except -1:
    if not cnp.PyArray_ISWRITEABLE(result):
        raise ValueError(f"{operation}: the result, of shape {shape_of(result)}, is read-only")
    if cnp.PyArray_IS_C_CONTIGUOUS(result):
        return 0
    reach = 0
    for stride, size in sorted(zip(map(abs, (<object>result).strides), shape_of(result))):
        if size > 1 and stride <= reach:
            raise ValueError(f"{operation}: elements of the result, of shape {shape_of(result)}, share memory")
        reach += stride * (size - 1)
    return 0


cdef int launch(
    str kernel, Py_ssize_t itemsize, const Call* call, double work, cnp.ndarray result, int options, int numbers
) except -1:
    """Run where the result is. Returns 1 if the kernel refused its data.

    A GPU also needs the count of `options`, and a bit in `numbers` for each operand that is a number on the host.
    """
    if is_remote(result):
        return result.launch(kernel, itemsize, <size_t>call, options, numbers)
    cdef Kernel function = <Kernel><size_t>(<dict>KERNELS[itemsize])[kernel]
    cdef Team* team = hire()
    cdef int refused
    team.blas = blas.multiply
    if work < LEAST_WORK_WITHOUT_GIL:
        refused = function(call, team)
    else:
        with nogil:
            refused = function(call, team)
    dismiss(team)
    return refused


cdef inline bint same_view(const Tensor* a, const Tensor* b) noexcept:
    cdef int axis
    for axis in range(a.rank):
        if a.shape[axis] != b.shape[axis] or (a.shape[axis] != 1 and a.strides[axis] != b.strides[axis]):
            return False
    return a.data == b.data


cdef inline void add_step(int64_t* program, int64_t opcode, int target, int x, int y, int z) noexcept:
    cdef int64_t* step = program + 5 + 5 * program[1]
    step[0], step[1], step[2], step[3], step[4] = opcode, target, x, y, z
    program[1] += 1


cdef int apply_scalar_op(
    str name, double beta, cnp.ndarray result, tuple inputs, double alpha, str reduction
) except -1:
    """result = beta * result + alpha * name(*inputs), reduced over the axes that the result lacks.

    Inputs are arrays or numbers.
    """
    cdef Tensor operands[7]
    cdef Geometry geometry[6]
    cdef int64_t program[20]
    cdef double numbers[6]
    cdef int64_t opcode
    cdef int arity, i, axis, rank = cnp.PyArray_NDIM(result)
    cdef Py_ssize_t size, itemsize = cnp.PyArray_ITEMSIZE(result)
    cdef double work = 1
    cdef bint reduces = False, has_remote = is_remote(result)
    cdef int number_bits = 0
    opcode, arity = SIGNATURES[name]
    if len(inputs) != arity:
        raise TypeError(f"{name} takes {arity} inputs, not {len(inputs)}")
    if reduction not in FOLDS:
        raise ValueError(f"{name}: the reduction must be one of {', '.join(FOLDS)}, not {reduction!r}")
    check_result(name, result)
    for source in inputs:
        if cnp.PyArray_Check(source):
            rank, has_remote = max(rank, cnp.PyArray_NDIM(source)), has_remote or is_remote(source)
            if cnp.PyArray_ITEMSIZE(source) != itemsize:
                raise TypeError(f"{name}: an input is {source.dtype} but the result is {result.dtype}")
    if has_remote:
        inputs = tuple([beside(result, source) if cnp.PyArray_Check(source) else source for source in inputs])
    describe(&operands[0], &geometry[0], result, rank)
    for i in range(1, arity + 1):
        if cnp.PyArray_Check(inputs[i - 1]):
            describe(&operands[i], &geometry[i], inputs[i - 1], rank)
        else:
            describe_number(&operands[i], &geometry[i], &numbers[i], inputs[i - 1], itemsize, rank)
            number_bits |= 1 << i
    for axis in range(rank):
        size = 1
        for i in range(arity + 1):
            if operands[i].shape[axis] != 1:
                if size != 1 and size != operands[i].shape[axis]:
                    shapes = ", ".join([str(np.shape(source)) for source in inputs])
                    raise ValueError(f"{name}: inputs of shapes {shapes} do not fit a result of {shape_of(result)}")
                size = operands[i].shape[axis]
        reduces |= size != operands[0].shape[axis]
        work *= size
    copies = []
    for i in range(1, arity + 1):
        source = inputs[i - 1]
        if cnp.PyArray_Check(source) and may_overlap(source, result):
            if reduces or not same_view(&operands[i], &operands[0]):
                copies.append(source.copy())
                describe(&operands[i], &geometry[i], copies[len(copies) - 1], rank)

    # The program's layout is in cpu/blocks.pxi. Its one register comes after the operands.
    cdef Call call = Call(&operands[0], arity + 1, &program[0], alpha, beta)
    cdef int alpha_slot = 0, beta_slot = 0, value = 1
    if not reduces and alpha != 1:
        alpha_slot, call.count = call.count, call.count + 1
        describe_number(&operands[alpha_slot], &geometry[alpha_slot], &numbers[alpha_slot], alpha, itemsize, rank)
    if not reduces and beta != 0:
        # What the result held comes in as one more input.
        beta_slot, call.count = call.count, call.count + 2
        describe_number(&operands[beta_slot], &geometry[beta_slot], &numbers[beta_slot], beta, itemsize, rank)
        operands[beta_slot + 1] = operands[0]
    program[0], program[1], program[2], program[3] = not reduces, 0, 0, FOLDS[reduction] if reduces else -1
    if opcode != COPY or not (reduces or alpha_slot or beta_slot):
        value = call.count if reduces or alpha_slot or beta_slot else 0
        add_step(program, opcode, value, 1, min(2, arity), arity)
    if alpha_slot:
        add_step(program, PRODUCT, call.count if beta_slot else 0, value, alpha_slot, alpha_slot)
        value = call.count
    if beta_slot:
        add_step(program, MULTIPLY_ADD, 0, beta_slot + 1, beta_slot, value)
    program[2], program[4] = value == call.count, value
    number_bits |= (1 << alpha_slot | 1 << beta_slot) & ~1
    return launch("reduce" if reduces else "map", itemsize, &call, work, result, 5 + 5 * program[1], number_bits)


cdef inline void describe_number(
    Tensor* tensor, Geometry* geometry, double* room, double number, Py_ssize_t itemsize, int rank
) noexcept:
    cdef int axis
    if itemsize == 8:
        room[0] = number
    else:
        (<float*>room)[0] = <float>number
    tensor[0] = Tensor(<char*>room, 1, 0, 1, rank, &geometry.shape[0], &geometry.strides[0])
    for axis in range(rank):
        geometry.shape[axis], geometry.strides[axis] = 1, 0
