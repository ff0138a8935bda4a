"""Replays a plan: one native call, without the GIL."""

from cpython.contextvars cimport get_value

from cntkpy._core cimport blas
from cntkpy._core.abi cimport MAX_OPERANDS, MAX_RANK, Call, Share, ceil_div, share_start, share_stop
from cntkpy._core.pool cimport dismiss, hire
from cntkpy._core.storage cimport Storage, aligned_bytes, any_away, new_result

from cntkpy._core.backend import kernel_address
from cntkpy._core.devices import CHOSEN, CPU, DEFAULT
from cntkpy._core.plan_format import Callback, HostCall, Instruction, Loop, Strips
from cntkpy._core.pool import thread_count

cnp.import_array()

cdef extern from "platform.h" nogil:
    double clock_seconds(bint coarse)
    void flush_subnormals(bint)
    bint flushes_subnormals()

# An arena is given back when a run needs less than an eighth of it, unless it is smaller than this.
cdef Py_ssize_t SMALL_ARENA = 64 << 20
cdef Py_ssize_t LEAST_ROWS_TO_PART = 16
cdef object timing_listener = None
cdef object chosen_device = CHOSEN
cdef list default_device = DEFAULT


def set_timing_listener(listener):
    """After each run, call ``listener(instructions, seconds)`` with the time that each took. None ends that."""
    global timing_listener
    timing_listener = listener


cdef object current_listener():
    return timing_listener


cdef class Host:
    """Python's side of a run with callbacks."""

    cdef cnp.ndarray array(self, const Binding* binding, cnp.dtype dtype, const Frame* frame):
        cdef cnp.npy_intp shape[MAX_RANK]
        cdef int axis, dynamic = binding.rows != 0
        cdef char* data = frame.addresses[binding.buffer] + binding.offset + frame.first_row * binding.step_bytes
        shape[0] = frame.step_rows if binding.in_step else frame.counts[binding.rows]
        for axis in range(binding.tensor.rank):
            shape[axis + dynamic] = binding.tensor.shape[axis]
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(binding.tensor.rank + dynamic, shape, dtype.num, data)
        # A traceback may keep the array for longer than the run.
        cnp.set_array_base(array, self.memory)
        return array

    cdef int call(self, item, list arrays, first_row) except -1:
        cdef list inputs = arrays[1:]
        for array in inputs:
            cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        item.function(HostCall(arrays[0], inputs, first_row, self.context))
        return 0


cdef int in_python(const Call* call, Team* team) noexcept nogil:
    """Stands in a step for the kernel that a callback does not have."""
    return 1


cdef bint call_host(const Step* step, const Frame* frame) noexcept with gil:
    if frame.host == NULL:
        # A GPU's plan is only being measured.
        return True
    cdef Host host = <Host>frame.host
    try:
        item = host.instructions[step - frame.steps]
        arrays = [host.array(&step.bindings[i], item.dtypes[i], frame) for i in range(step.count)]
        host.call(item, arrays, frame.first_row if item.in_loop else None)
    except BaseException as error:
        host.error = error
    return host.error is None


cdef inline bint call_kernel(const Step* step, const Frame* frame) noexcept nogil:
    cdef Tensor operands[MAX_OPERANDS]
    cdef Call call = Call(&operands[0], step.count, step.options, 1, 0)
    cdef const Binding* binding
    cdef Py_ssize_t i
    for i in range(step.count):
        binding = &step.bindings[i]
        operands[i] = binding.tensor
        operands[i].data = frame.addresses[binding.buffer] + binding.offset + frame.first_row * binding.step_bytes
        operands[i].data += frame.first_place * binding.place_bytes
        operands[i].rows = frame.step_rows if binding.in_step else frame.counts[binding.rows]
    return step.kernel(&call, frame.team) == 0 and not frame.team.interrupted(frame.team)


cdef const Step* replay(const Step* step, const Step* end, Frame* frame) noexcept nogil:
    """Returns the step that failed or was interrupted, or NULL."""
    cdef const Step* failed
    cdef double started = 0
    while step < end:
        if step.kernel != NULL:
            if frame.seconds != NULL:
                started = clock_seconds(False)
            if not (call_host(step, frame) if step.kernel == in_python else call_kernel(step, frame)):
                return step
            if frame.seconds != NULL:
                frame.seconds[step - frame.steps] += clock_seconds(False) - started
            step += 1
            continue
        failed = run_loop(step, frame) if step.count else run_strips(step, frame)
        if failed != NULL:
            return failed
        step += 1 + step.options[0]
    return NULL


cdef struct LoopJob:
    const Step* loop
    const Frame* frame
    const int64_t* starts
    Py_ssize_t times


cdef const Step* run_places(const LoopJob* job, Frame* frame, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """The whole loop, for the sequences from one place to another in each step."""
    cdef const Step* loop = job.loop
    cdef const Step* failed = NULL
    cdef Py_ssize_t i, time
    for i in range(job.times):
        time = job.times - 1 - i if loop.options[1] else i
        frame.first_row, frame.first_place = job.starts[time], first
        frame.step_rows = min(stop, job.starts[time + 1] - job.starts[time]) - first
        if frame.step_rows > 0:
            failed = replay(loop + 1, loop + 1 + loop.options[0], frame)
        if failed != NULL or job.frame.team.interrupted(job.frame.team):
            return loop if failed == NULL else failed
    return NULL


cdef Py_ssize_t place_after(const LoopJob* job, Py_ssize_t rows) noexcept nogil:
    """The number of sequences, longest first, whose rows come nearest to so many."""
    cdef Py_ssize_t place = 0, length = job.times
    while length and 2 * rows > length:
        rows -= length
        place += 1
        while length and job.starts[length] - job.starts[length - 1] <= place:
            length -= 1
    return place if length else job.starts[1]


cdef void go_alone(Frame* frame, Team* alone, const Share* share) noexcept nogil:
    """Have a copy of the frame run its kernels on this thread only."""
    alone[0], frame.team = share.team[0], alone
    alone.scratch, alone.threads, alone.interruptible = share.scratch, 1, False
    if share.index:
        frame.seconds = NULL


cdef void loop_share(void* argument, Share* share) noexcept nogil:
    cdef const LoopJob* job = <LoopJob*>argument
    cdef Frame frame = job.frame[0]
    cdef Team alone
    cdef Py_ssize_t rows = job.starts[job.times]
    go_alone(&frame, &alone, share)
    run_places(job, &frame, place_after(job, share_start(share, rows)), place_after(job, share_stop(share, rows)))


cdef const Step* run_loop(const Step* loop, Frame* frame) noexcept nogil:
    cdef Team* team = frame.team
    cdef LoopJob job
    job.loop, job.frame = loop, frame
    job.starts, job.times = <int64_t*>frame.tables[loop.bindings.buffer], frame.counts[loop.bindings.rows] - 1
    cdef Py_ssize_t rows = job.starts[job.times], least = job.times * loop.options[2] * team.threads
    if team.threads > 1 and least and rows >= max(LEAST_ROWS_TO_PART, least):
        team.run(team, loop_share, &job, team.threads)
        return loop if team.stopped else <Step*>NULL
    return run_places(&job, frame, 0, rows)


cdef void strips_share(void* argument, Share* share) noexcept nogil:
    cdef const LoopJob* job = <LoopJob*>argument
    cdef const Step* head = job.loop
    cdef Frame frame = job.frame[0]
    cdef Team alone
    cdef Py_ssize_t row = share_start(share, frame.counts[head.options[1]])
    cdef Py_ssize_t stop = share_stop(share, frame.counts[head.options[1]])
    if share.count > 1:
        go_alone(&frame, &alone, share)
    frame.first_place = share.index
    while row < stop and not share.team.interrupted(share.team):
        frame.first_row, frame.step_rows = row, ceil_div(stop - row, ceil_div(stop - row, head.options[2]))
        replay(head + 1, head + 1 + head.options[0], &frame)
        row += frame.step_rows


cdef const Step* run_strips(const Step* head, Frame* frame) noexcept nogil:
    cdef LoopJob job = LoopJob(head, frame, <int64_t*>NULL, 0)
    cdef Py_ssize_t rows = frame.counts[head.options[1]], threads = min(frame.team.threads, head.options[3])
    cdef bint parts = rows >= head.options[4] * threads and 4 * rows > 3 * threads * ceil_div(rows, threads)
    frame.team.run(frame.team, strips_share, &job, threads if parts else 1)
    return head if frame.team.stopped else <Step*>NULL


cdef const Step* commit(const Step* step, const Step* end, Frame* frame) noexcept nogil:
    """Replay the effects. Momentum that gets no gradient decays into subnormals, stays there, and is slow: flush it."""
    cdef bint flushed = flushes_subnormals()
    frame.team.interruptible = False
    flush_subnormals(True)
    step = replay(step, end, frame)
    flush_subnormals(flushed)
    return step


cdef class Workspace:
    """What one run at a time needs for itself."""


cdef class Plan:
    """A compiled plan. Any number of threads may run it at once. cuda/plan.pyx has the GPU's, a subclass."""

    def __init__(self, source, device=CPU):
        cdef Step step
        self.source, self.device, self.idle = source, device, []
        self.storages, self.watched, self.written = source.storages, source.watched, source.written
        self.prelude, self.commit, self.threads = source.prelude, source.commit, thread_count()
        self.region_bytes = source.region_bytes
        self.temporary_rows = [temporary.rows for temporary in source.temporaries]
        self.temporary_offsets = [temporary.offset for temporary in source.temporaries]
        kernels = iter(self.kernels([item for item in source.instructions if isinstance(item, Instruction)]))
        parts = [
            (0, [item.steps], (item.length, item.backwards, item.rows_to_part))
            if isinstance(item, Loop)
            else (0, (), item)
            if isinstance(item, Strips)
            else (<size_t>in_python, item.operands, ())
            if isinstance(item, Callback)
            else next(kernels)
            for item in source.instructions
        ]
        # Steps point into these vectors, which therefore must not move.
        operands = [operand for part in parts for operand in part[1]]
        self.bindings.reserve(len(operands))
        self.options.reserve(sum([len(part[2]) for part in parts]))
        self.sizes.reserve(sum([2 * len(item.shape) + 1 for item in operands + source.feeds + source.results]))
        for address, operands, options in parts:
            if address == <size_t>in_python:
                self.has_callbacks = True
            elif len(operands) > MAX_OPERANDS:
                raise ValueError(f"an instruction has {len(operands)} operands; the limit is {MAX_OPERANDS}")
            step.kernel, step.count = <Kernel><size_t>address, len(operands)
            step.bindings = self.bindings.data() + self.bindings.size()
            step.options = self.options.data() + self.options.size()
            for operand in operands:
                self.bindings.push_back(self.binding(operand))
            for option in options:
                self.options.push_back(option)
            self.steps.push_back(step)
        for port in source.feeds:
            self.feeds.push_back(self.slot(port))
        for port in source.results:
            self.results.push_back(self.slot(port))

    cdef list kernels(self, list instructions):
        """For each, the address of its kernel, its operands and the kernel's options."""
        return [(kernel_address(item.kernel, item.dtype), item.operands, item.options) for item in instructions]

    cdef const Py_ssize_t* keep(self, tuple sizes) except? NULL:
        cdef const Py_ssize_t* start = self.sizes.data() + self.sizes.size()
        if len(sizes) >= MAX_RANK:
            raise ValueError(f"a tensor has {len(sizes)} axes; the limit is {MAX_RANK - 1}")
        for size in sizes:
            self.sizes.push_back(size)
        return start

    cdef Binding binding(self, operand) except *:
        cdef Binding binding
        binding.buffer, binding.offset, binding.rows = operand.buffer, operand.offset, operand.rows
        binding.in_step, binding.step_bytes, binding.place_bytes = operand[6:]
        binding.tensor.rank, binding.tensor.row_stride, binding.tensor.size = len(operand.shape), operand.row_stride, 1
        binding.tensor.shape, binding.tensor.strides = self.keep(operand.shape), self.keep(operand.strides)
        for size in operand.shape:
            binding.tensor.size *= size
        return binding

    cdef Slot slot(self, port) except *:
        return Slot(port.dtype.num, port.rows, len(port.shape), self.keep(port.shape))

    cdef Workspace new_workspace(self):
        cdef Workspace space = Workspace()
        space.addresses.resize(self.feeds.size() + self.results.size())
        for storage in self.storages:
            space.addresses.push_back(<char*>cnp.PyArray_DATA((<Storage?>storage).host))
        space.addresses.resize(space.addresses.size() + self.temporary_rows.size())
        space.counts.resize(self.region_bytes.size())
        space.arena = aligned_bytes(0)
        return space

    cdef Py_ssize_t place_temporaries(self, const Py_ssize_t* counts, char** addresses, char* arena) except -1:
        """Returns the size of the arena. Without one, that is all."""
        cdef vector[Py_ssize_t] starts
        cdef Py_ssize_t i, rows, total = 0, first = self.feeds.size() + self.results.size() + len(self.storages)
        for i in range(<Py_ssize_t>self.region_bytes.size()):
            if <double>self.region_bytes[i] * counts[i] + total > 2.0**60:
                raise MemoryError("the minibatch needs more memory than can be addressed")
            starts.push_back(total)
            total += self.region_bytes[i] * counts[i]
        for i in range(<Py_ssize_t>self.temporary_rows.size() if arena != NULL else 0):
            rows = self.temporary_rows[i]
            addresses[first + i] = arena + starts[rows] + self.temporary_offsets[i] * counts[rows]
        return total

    cdef uint64_t watched_version(self) noexcept:
        cdef uint64_t versions = 1
        for storage in self.watched:
            versions += (<Storage>storage).version
        return versions

    cdef int refuse(self, Py_ssize_t step, double fault) except -1:
        raise ValueError(self.source.instructions[step].complaint.replace("{}", f"{fault:.17g}"))

    cdef int execute(self, Workspace space, list feeds, list results, context) except -1:
        """The workspace has the row counts, and the addresses of the feeds and results."""
        cdef const Step* steps = self.steps.data()
        cdef const Step* failed = NULL
        cdef char** addresses = space.addresses.data()
        cdef vector[double] seconds
        cdef Host host = None
        if space.counts != space.placed_counts:
            fit_arena(self, space)
        if any_away():
            for storage in self.storages:
                (<Storage>storage).fetch()
        if self.has_callbacks:
            host = Host.__new__(Host)
            host.instructions, host.context = self.source.instructions, context
            host.memory = (self, space.arena, feeds, results)
        listener = timing_listener
        if listener is not None:
            seconds.resize(self.steps.size())
        cdef Frame frame = Frame(
            addresses, addresses, space.counts.data(), hire(), 0, 0, steps, seconds.data(), <PyObject*>host, 0
        )
        cdef uint64_t versions = self.watched_version()
        frame.team.threads, frame.team.owners, frame.team.blas = self.threads, self.threads, blas.multiply
        if versions != self.prepared:
            # All runs share what the prelude computes, so it keeps the GIL.
            frame.team.interruptible = False
            failed = replay(steps, steps + self.prelude, &frame)
            frame.team.interruptible = True
            self.prepared = versions if failed == NULL else 0
        if failed == NULL:
            with nogil:
                failed = replay(steps + self.prelude, steps + self.commit, &frame)
                if failed == NULL and <size_t>self.commit < self.steps.size():
                    failed = commit(steps + self.commit, steps + self.steps.size(), &frame)
        for storage in self.written:
            (<Storage>storage).version += 1
        cdef double fault = frame.team.fault
        dismiss(frame.team)
        if host is not None and host.error is not None:
            raise host.error
        if failed != NULL:
            self.refuse(failed - steps, fault)
        if listener is not None:
            listener(self.source.instructions, seconds)
        return 0

    def run_by_key(self, list keys, arguments):
        """As `run`, with the feeds taken from a dictionary; or with `arguments` as the only one.

        It also returns None if another device is in use by now.
        """
        if get_value(chosen_device, default_device[0]) is not self.device:
            return None
        if type(arguments) is dict:
            return self.bind_and_run([(<dict>arguments).get(key) for key in keys], None, None, None)
        return self.bind_and_run([arguments], None, None, None)

    def run(self, list feeds, list counts=None, list results=None, context=None):
        """Run on one array for each feed, and return the results; or return None if an array is not as its port says.

        Row counts are read from the feeds unless `counts` gives them all. `results` may give arrays to write to.
        A plan with callbacks also returns None unless it has a `context` to give them.
        """
        return self.bind_and_run(feeds, counts, results, context)

    cdef bind_and_run(self, list feeds, list counts, list results, context):
        if self.has_callbacks and context is None:
            return None
        cdef Workspace space = self.idle.pop() if self.idle else self.new_workspace()
        cdef Py_ssize_t* known = space.counts.data()
        cdef char** addresses = space.addresses.data()
        cdef Py_ssize_t i, feed_count = self.feeds.size(), result_count = self.results.size()
        try:
            if len(feeds) != feed_count or (results is not None and len(results) != result_count):
                return None
            if counts is not None and <size_t>len(counts) != space.counts.size():
                return None
            known[0] = 1
            for i in range(1, <Py_ssize_t>space.counts.size()):
                known[i] = -1 if counts is None else counts[i]
            for i in range(feed_count):
                if not fits(&self.feeds[i], feeds[i], known, self.feed_type):
                    return None
                addresses[i] = <char*>cnp.PyArray_DATA(feeds[i])
            for i in range(<Py_ssize_t>space.counts.size()):
                if known[i] < (counts is None):
                    return None
            if results is None:
                results = [new_array(&self.results[i], known) for i in range(result_count)]
            for i in range(result_count):
                if not fits(&self.results[i], results[i], known, self.feed_type):
                    return None
                if not cnp.PyArray_ISWRITEABLE(results[i]):
                    return None
                addresses[feed_count + i] = <char*>cnp.PyArray_DATA(results[i])
            self.execute(space, feeds, results, context)
            return results
        finally:
            self.idle.append(space)


cdef int fit_arena(Plan plan, Workspace space) except -1:
    cdef Py_ssize_t held = cnp.PyArray_DIM(space.arena, 0)
    space.placed_counts.clear()
    cdef Py_ssize_t total = plan.place_temporaries(space.counts.data(), NULL, NULL)
    if total > held or (held > SMALL_ARENA and total < held // 8):
        space.arena = aligned_bytes(0)
        space.arena = aligned_bytes(total + total // 4)
    plan.place_temporaries(space.counts.data(), space.addresses.data(), <char*>cnp.PyArray_DATA(space.arena))
    space.placed_counts = space.counts
    return 0


cdef inline bint fits(const Slot* slot, array, Py_ssize_t* counts, other_type) noexcept:
    """Whether the array suits the port. The first array with a row count sets it."""
    cdef int axis, dynamic = slot.rows != 0
    if not (cnp.PyArray_CheckExact(array) or type(array) is other_type) or not cnp.PyArray_ISCARRAY_RO(array):
        return False
    if cnp.PyArray_NDIM(array) != slot.rank + dynamic:
        return False
    if cnp.PyArray_TYPE(array) != slot.type_number and not cnp.PyArray_EquivTypenums(
        cnp.PyArray_TYPE(array), slot.type_number
    ):
        return False
    for axis in range(slot.rank):
        if cnp.PyArray_DIM(array, axis + dynamic) != slot.shape[axis]:
            return False
    if dynamic and counts[slot.rows] < 0:
        counts[slot.rows] = cnp.PyArray_DIM(array, 0)
    return not dynamic or counts[slot.rows] == cnp.PyArray_DIM(array, 0)


cdef inline new_array(const Slot* slot, const Py_ssize_t* counts):
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef int axis, dynamic = slot.rows != 0
    shape[0] = counts[slot.rows]
    for axis in range(slot.rank):
        shape[axis + dynamic] = slot.shape[axis]
    return new_result(slot.rank + dynamic, shape, slot.type_number)
