"""Runs a plan on a GPU, by the executor's own replay: moves its arrays, and records graphs of the runs that recur.

A run has two parts. The head ends with the last instruction that Python must hear from: one that writes a result, may
refuse its data or calls back. The run returns when the head is done, so in training the backward pass and the update
overlap the preparation and upload of the next minibatch.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from cntkpy._core.abi cimport Team
from cntkpy._core.cuda cimport api as cuda
from cntkpy._core.cuda.api cimport CUdeviceptr, CUgraphExec
from cntkpy._core.cuda.arrays cimport address_of
from cntkpy._core.cuda.copies cimport Copy, copy_on
from cntkpy._core.cuda.dnn cimport start_convolver
from cntkpy._core.cuda.driver cimport check
from cntkpy._core.cuda.launcher cimport Gpu, Queue, check_queue, gpu_at, refused_value, run_program, uses_tf32
from cntkpy._core.cuda.memory cimport CHUNK_BYTES, Block, Chunk, aligned
from cntkpy._core.executor cimport Frame, Host, Plan, Step, Workspace, current_listener, replay
from cntkpy._core.pool cimport dismiss, hire
from cntkpy._core.storage cimport Storage
from cntkpy._core.tensor_view cimport SharedArray

import numpy as np

from cntkpy._core.cuda.arrays import Remote
from cntkpy._core.cuda.encoding import instruction_call, programs
from cntkpy._core.plan_format import Callback, Instruction, Loop

cnp.import_array()

# Feeds up to this size go in one copy on the compute stream, which is quicker than joining two streams.
cdef Py_ssize_t SMALL_UPLOAD = 256 << 10
# Recording costs several runs' launches, so it waits until a shape has come this often among the last few.
cdef int RUNS_BEFORE_GRAPH = 2
cdef Py_ssize_t MOST_SHAPES = 64
cdef Py_ssize_t LEAST_GRAPH_LAUNCHES = 3, MOST_GRAPH_LAUNCHES = 20000

cdef enum:
    HEAD, TAIL


@cython.final
@cython.no_gc
cdef class Shape:
    """What is known of a plan's runs with certain row counts and sequence lengths."""

    cdef Gpu gpu
    cdef Py_ssize_t scratch_bytes, runs
    cdef CUdeviceptr arena  # that the graphs work in
    cdef Py_ssize_t launches[2]
    cdef CUgraphExec graphs[2]

    cdef void forget(self) noexcept:
        cdef int part
        for part in range(2):
            if self.graphs[part] != NULL:
                self.gpu.retired.push_back(self.graphs[part])
            self.graphs[part] = NULL
        self.runs = 0

    def __dealloc__(self):
        self.forget()


@cython.final
cdef class GpuHost(Host):
    """Gives callbacks copies of the arrays."""

    cdef GpuPlan plan
    cdef CUdeviceptr faults

    cdef int call(self, item, list arrays, first_row) except -1:
        cdef Gpu gpu = self.plan.gpu
        cdef list copies = [np.empty_like(array) for array in arrays]
        cdef Py_ssize_t i
        self.plan.fetch_faults(self.faults)
        for i in range(1, len(arrays)):
            transfer(gpu, <char*>cnp.PyArray_DATA(copies[i]), address_of(arrays[i]), copies[i].nbytes, False)
        # Other threads may use the GPU meanwhile.
        gpu.lock.release()
        try:
            Host.call(self, item, copies, first_row)
        finally:
            reacquire(gpu.lock)
        self.plan.refresh_copies()
        return transfer(gpu, <char*>cnp.PyArray_DATA(copies[0]), address_of(arrays[0]), copies[0].nbytes, True)


cdef int reacquire(lock) except -1:
    """Even if a signal's handler raises meanwhile."""
    try:
        lock.acquire()
    except BaseException:
        reacquire(lock)
        raise
    return 0


cdef int transfer(Gpu gpu, char* host, CUdeviceptr address, Py_ssize_t size, bint uploads) except -1:
    with nogil:
        return gpu.upload(address, host, size, gpu.stream) if uploads else gpu.download(host, address, size)


cdef struct Port:
    char* data
    Py_ssize_t offset, size
    bint is_remote


cdef struct Run:
    # The arena holds the feeds, a fault for each instruction that may refuse, the results, temporaries and scratch.
    Queue queue
    Frame frame
    vector[char*] addresses
    vector[Port] ports
    CUdeviceptr arena
    Py_ssize_t faults, temporaries, scratch
    bint may_record


@cython.final
cdef class GpuPlan(Plan):
    """Feeds, and the arrays given for results, may be TensorViews on the GPU."""

    cdef Gpu gpu
    cdef list copies, written_copies, refusing
    cdef dict shapes
    cdef vector[Py_ssize_t] step_tables
    cdef Py_ssize_t head, fault_count
    cdef bint has_scratch, multiplies
    cdef bint has_late_results  # which were fused with effects

    def __init__(self, source, device):
        self.gpu, self.feed_type, self.shapes = gpu_at(device.index), Remote, {}
        Plan.__init__(self, source, device)
        self.step_tables = sorted({item.steps.buffer for item in source.instructions if isinstance(item, Loop)})
        results = range(len(source.feeds), len(source.feeds) + len(source.results))
        self.head, loop_end, refusing = self.prelude, 0, set(self.refusing)
        for position, item in enumerate(source.instructions):
            if isinstance(item, Loop):
                loop_end = position + 1 + item.length
            elif isinstance(item, Callback) or position in refusing or any([
                operand.buffer in results for operand in item.operands[:written_count(item)]
            ]):
                self.head = max(self.head, position + 1, loop_end)
        self.has_late_results, self.head = self.head > self.commit, min(self.head, self.commit)
        with self.gpu:
            self.copies = [copy_on(self.gpu, storage) for storage in self.storages]
            self.written_copies = [copy_on(self.gpu, storage) for storage in self.written]

    cdef list kernels(self, list instructions):
        positions = [at for at, item in enumerate(self.source.instructions) if isinstance(item, Instruction)]
        faults = []
        found = programs([(item.kernel, instruction_call(item, faults)) for item in instructions], self.gpu.load)
        self.refusing = [position for position, program in zip(positions, found) if program.refuses]
        self.fault_count = len(self.refusing)
        self.has_scratch = any([program.has_scratch for program in found])
        self.multiplies = any([program.multiplies for program in found])
        with self.gpu:
            if self.gpu.convolver.handle == NULL and any([program.convolves for program in found]):
                start_convolver(&self.gpu.convolver)
        return [(<size_t>run_program, item.operands, program.code) for item, program in zip(instructions, found)]

    cdef bind_and_run(self, list feeds, list counts, list results, context):
        arrays = None if results is None else arrays_of(results)
        found = Plan.bind_and_run(self, arrays_of(feeds), counts, arrays, context)
        return found if found is None or results is None else results

    @property
    def graph_count(self):
        return sum([(<Shape>shape).graphs[part] != NULL for shape in self.shapes.values() for part in range(2)])

    cdef int check_faults(self, const uint64_t* faults) except -1:
        cdef Py_ssize_t i
        for i in range(self.fault_count):
            if faults[i]:
                self.refuse(self.refusing[i], refused_value(faults[i]))
        return 0

    cdef int fetch_faults(self, CUdeviceptr address) except -1:
        cdef vector[uint64_t] faults = vector[uint64_t](self.fault_count)
        transfer(self.gpu, <char*>faults.data(), address, 8 * self.fault_count, False)
        return self.check_faults(faults.data())

    cdef int refresh_copies(self) except -1:
        cdef Py_ssize_t i
        for i in range(len(self.copies)):
            (<Copy>self.copies[i]).refresh(self.storages[i])
        return 0

    cdef int lay_out(self, Run* run, list arrays) except -1:
        """A feed from another GPU is replaced by a copy on the host."""
        cdef Py_ssize_t i, size, end = 0
        for i in range(len(arrays) + 1):
            if i == <Py_ssize_t>self.feeds.size():
                run.faults, end = end, end + aligned(8 * self.fault_count)
            if i < len(arrays):
                if type(arrays[i]) is Remote and arrays[i].gpu is not self.gpu:
                    arrays[i] = arrays[i].to_host()
                size = cnp.PyArray_NBYTES(arrays[i])
                run.ports.push_back(Port(<char*>cnp.PyArray_DATA(arrays[i]), end, size, type(arrays[i]) is Remote))
                end += aligned(size)
        run.temporaries = end
        run.scratch = end + aligned(self.place_temporaries(run.frame.counts, NULL, NULL))
        return 0

    cdef int place(self, Run* run, CUdeviceptr arena) except -1:
        cdef Py_ssize_t i, first = run.ports.size()
        for i in range(first):
            run.addresses[i] = <char*>(arena + run.ports[i].offset)
        for i in range(len(self.copies)):
            run.addresses[first + i] = <char*>(<Copy>self.copies[i]).block.address
        self.place_temporaries(run.frame.counts, run.addresses.data(), <char*>(arena + run.temporaries))
        run.arena, run.queue.faults, run.queue.scratch = arena, arena + run.faults, arena + run.scratch
        return 0

    cdef Shape shape_of(self, Run* run):
        cdef Py_ssize_t buffer
        key = [uses_tf32(), (<char*>run.frame.counts)[:self.region_bytes.size() * sizeof(Py_ssize_t)]]
        for buffer in self.step_tables:
            key.append(run.ports[buffer].data[:run.ports[buffer].size])
        key = tuple(key)
        cdef Shape shape = self.shapes.pop(key, None)
        if shape is None:
            shape = Shape.__new__(Shape)
            shape.gpu = self.gpu
            if self.has_scratch:
                # All memory is found before anything runs, so a step that lacks some changes no parameter.
                run.queue.measures = True
                replay(self.steps.data(), self.steps.data() + self.steps.size(), &run.frame)
                check_queue(&run.queue)
                run.queue.measures, shape.scratch_bytes = False, run.queue.scratch_bytes
            if len(self.shapes) >= MOST_SHAPES:
                del self.shapes[next(iter(self.shapes))]
        self.shapes[key] = shape
        return shape

    cdef int send_feeds(self, Run* run) except -1:
        cdef Gpu gpu = self.gpu
        cdef Py_ssize_t hosted = 0, end = 0
        cdef size_t i, count = self.feeds.size()
        cdef const Port* ports = run.ports.data()
        cdef Chunk* chunk
        for i in range(count):
            if ports[i].size and not ports[i].is_remote:
                hosted, end = hosted + ports[i].size, ports[i].offset + ports[i].size
        cdef bint is_small = end <= SMALL_UPLOAD
        cdef CUdeviceptr landing = 0 if is_small or hosted <= SMALL_UPLOAD else gpu.open_landing(end)
        with nogil:
            if hosted and is_small:
                chunk = gpu.free_chunk()
                for i in range(count):
                    if ports[i].size and not ports[i].is_remote:
                        memcpy(chunk.data + ports[i].offset, ports[i].data, ports[i].size)
                gpu.send(run.arena, chunk, end, gpu.stream)
            for i in range(0 if is_small else count):
                if landing and not ports[i].is_remote:
                    gpu.upload(landing + ports[i].offset, ports[i].data, ports[i].size, gpu.upload_stream)
                elif not ports[i].is_remote:
                    gpu.upload(run.arena + ports[i].offset, ports[i].data, ports[i].size, gpu.stream)
            if landing:
                gpu.close_landing(run.arena, end)
            for i in range(count):
                if ports[i].is_remote:
                    gpu.copy(run.arena + ports[i].offset, <CUdeviceptr>ports[i].data, ports[i].size)
            if self.fault_count:
                check(
                    gpu.driver.cuMemsetD8Async(run.queue.faults, 0, 8 * self.fault_count, gpu.stream), "cuMemsetD8Async"
                )
        return 0

    cdef int queue_steps(self, Run* run, Py_ssize_t first, Py_ssize_t stop) except -1:
        """Returns 0 if a callback raised."""
        cdef const Step* steps = self.steps.data()
        cdef const Step* failed = NULL
        cdef Py_ssize_t commit = max(first, min(stop, self.commit))
        cdef bint interruptible = run.queue.team.interruptible
        with nogil:
            failed = replay(steps + first, steps + commit, &run.frame)
            run.queue.team.interruptible = interruptible and commit == stop
            if failed == NULL:
                failed = replay(steps + commit, steps + stop, &run.frame)
        if run.queue.team.stopped:
            # A signal's handler has left its exception set.
            return -1
        check_queue(&run.queue)
        return failed == NULL

    cdef CUgraphExec record(self, Run* run, Py_ssize_t first, Py_ssize_t stop) except NULL:
        cdef Gpu gpu = self.gpu
        cdef cuda.CUgraph graph = NULL
        cdef CUgraphExec executable = NULL
        cdef cuda.CUresult status
        run.queue.team.interruptible = False
        gpu.open_queue(&run.queue, gpu.capture_stream, self.multiplies)
        check(
            gpu.driver.cuStreamBeginCapture_v2(gpu.capture_stream, cuda.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
            "cuStreamBeginCapture",
        )
        with nogil:
            replay(self.steps.data() + first, self.steps.data() + stop, &run.frame)
            status = gpu.driver.cuStreamEndCapture(gpu.capture_stream, &graph)
        try:
            check_queue(&run.queue)
            with nogil:
                check(status, "cuStreamEndCapture")
                check(gpu.driver.cuGraphInstantiateWithFlags(&executable, graph, 0), "cuGraphInstantiate")
        finally:
            if graph != NULL:
                check(gpu.driver.cuGraphDestroy(graph), "cuGraphDestroy")
        gpu.open_queue(&run.queue, gpu.stream, self.multiplies)
        return executable

    cdef int record_graphs(self, Run* run, Shape shape) except -1:
        cdef Py_ssize_t[3] bounds = [self.prelude, self.head, self.steps.size()]
        cdef int part
        for part in range(TAIL if self.has_callbacks else HEAD, 2):
            if shape.graphs[part] == NULL and LEAST_GRAPH_LAUNCHES <= shape.launches[part] <= MOST_GRAPH_LAUNCHES:
                shape.graphs[part] = self.record(run, bounds[part], bounds[part + 1])
        return 0

    cdef bint queue_part(self, Run* run, Shape shape, int part, Py_ssize_t first, Py_ssize_t stop) except -1:
        # During a callback, another run may have recorded the shape in another arena.
        if run.may_record and shape.graphs[part] != NULL and shape.arena == run.arena:
            with nogil:
                check(self.gpu.driver.cuGraphLaunch(shape.graphs[part], self.gpu.stream), "cuGraphLaunch")
            return True
        run.queue.launches = 0
        if not self.queue_steps(run, first, stop):
            return False
        shape.launches[part] = run.queue.launches
        return True

    cdef Chunk* request_results(self, Run* run) except? NULL:
        """The chunk that the faults and the results are on their way to, if they fit one; else they are fetched now."""
        cdef Gpu gpu = self.gpu
        cdef Py_ssize_t size = 8 * self.fault_count
        cdef size_t i
        cdef const Port* port
        for i in range(self.feeds.size(), run.ports.size()):
            port = &run.ports[i]
            if port.is_remote:
                gpu.copy(<CUdeviceptr>port.data, run.arena + port.offset, port.size)
            elif port.size:
                size = port.offset + port.size - run.faults
        if 0 < size <= CHUNK_BYTES:
            with nogil:
                return gpu.request(run.queue.faults, size)
        self.fetch_faults(run.queue.faults)
        for i in range(self.feeds.size(), run.ports.size()):
            if not run.ports[i].is_remote:
                transfer(gpu, run.ports[i].data, run.arena + run.ports[i].offset, run.ports[i].size, False)
        return NULL

    cdef int collect_results(self, Run* run, Chunk* chunk) except -1:
        cdef size_t i
        if chunk == NULL:
            return 0
        with nogil:
            self.gpu.settle(chunk)
        self.check_faults(<uint64_t*>chunk.data)
        for i in range(self.feeds.size(), run.ports.size()):
            if not run.ports[i].is_remote:
                memcpy(run.ports[i].data, chunk.data + run.ports[i].offset - run.faults, run.ports[i].size)
        return 0

    cdef int perform(self, Run* run, GpuHost host) except -1:
        cdef Py_ssize_t i, taken
        cdef Chunk* chunk = NULL
        cdef Shape shape = self.shape_of(run)
        cdef Block arena = self.gpu.allocate(run.scratch + shape.scratch_bytes)
        self.place(run, arena.address)
        self.gpu.open_queue(&run.queue, self.gpu.stream, self.multiplies)
        if shape.arena != arena.address:
            shape.forget()
            shape.arena = arena.address
        if run.may_record and shape.runs >= RUNS_BEFORE_GRAPH:
            self.record_graphs(run, shape)
        self.refresh_copies()
        self.send_feeds(run)
        if host is not None:
            run.frame.host, host.faults = <PyObject*>host, run.queue.faults
        cdef uint64_t versions = self.watched_version()
        if versions != self.prepared:
            self.queue_steps(run, 0, self.prelude)
        run.queue.team.interruptible = True
        if not self.queue_part(run, shape, HEAD, self.prelude, self.head):
            return 0
        if self.has_late_results:
            self.fetch_faults(run.queue.faults)
        elif self.fault_count:
            self.collect_results(run, self.request_results(run))
        else:
            chunk = self.request_results(run)
        self.prepared, taken = versions, self.gpu.chunks_taken
        try:
            self.queue_part(run, shape, TAIL, self.head, self.steps.size())
        finally:
            for i in range(len(self.written)):
                (<Copy>self.written_copies[i]).mark_written(self.written[i])
        shape.runs += 1
        # A signal's handler may have used the chunks meanwhile, as by saving a checkpoint.
        if self.has_late_results or self.gpu.chunks_taken != taken:
            chunk = self.request_results(run)
        return self.collect_results(run, chunk)

    cdef int execute(self, Workspace space, list feeds, list results, context) except -1:
        cdef Run run
        cdef vector[double] seconds
        cdef GpuHost host = None
        listener = current_listener()
        seconds.resize(self.steps.size() * (listener is not None))
        if self.has_callbacks:
            host = GpuHost.__new__(GpuHost)
            host.instructions, host.context, host.plan = self.source.instructions, context, self
        run.addresses.resize(space.addresses.size())
        run.frame = Frame(
            run.addresses.data(), space.addresses.data(), space.counts.data(), &run.queue.team, 0, 0,
            self.steps.data(), seconds.data(), <PyObject*>NULL, 0,
        )
        arrays = feeds + results
        self.lay_out(&run, arrays)
        for i in range(len(self.storages)):
            # From another GPU; no thread holds two locks at once.
            if (<Storage>self.storages[i]).newest is not self.copies[i]:
                (<Storage>self.storages[i]).fetch()
        memset(&run.queue, 0, sizeof(Queue))
        cdef Team* team = hire()
        run.queue.team, run.queue.waits, run.may_record = team[0], listener is not None, listener is None
        run.queue.convolver = &self.gpu.convolver
        run.queue.team.threads, run.queue.team.interruptible = 1, False
        dismiss(team)
        self.gpu.enter()
        try:
            self.perform(&run, host)
        finally:
            self.gpu.leave()
        if host is not None and host.error is not None:
            raise host.error
        if listener is not None:
            listener(self.source.instructions, seconds)
        return 0


cdef list arrays_of(list items):
    return [(<SharedArray>item).array if isinstance(item, SharedArray) else item for item in items]


cdef Py_ssize_t written_count(item) except -1:
    """Results come first among the operands. Only a map has several."""
    return item.options[0] if item.kernel == "map" else 1
