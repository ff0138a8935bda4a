"""A GPU's pool of memory, and the copies to and from it, which go through a ring of pinned chunks."""

cimport cython
from libc.string cimport memcpy

from cntkpy._core.cuda cimport api as cuda
from cntkpy._core.cuda.driver cimport check

# Spare blocks go back to the driver, before it is asked for another, if they exceed this and all that is in use.
cdef Py_ssize_t SPARE_ALLOWANCE = 256 << 20


cdef Py_ssize_t size_class(Py_ssize_t size) noexcept:
    """The next of eight sizes to each doubling."""
    cdef Py_ssize_t step = ALIGNMENT
    while 16 * step < size:
        step *= 2
    return (max(size, 1) + step - 1) // step * step


@cython.final
@cython.no_gc
cdef class Block:
    """Device memory, which returns to the pool with its last reference."""

    def __dealloc__(self):
        if self.memory is not None:
            self.memory.spare[self.size].append(self.address)
            self.memory.used_bytes -= self.size
            self.memory.spare_bytes += self.size


cdef class Memory(Context):
    def __init__(self, int index):
        cdef char* pinned
        cdef int i
        Context.__init__(self, index)
        self.spare = {}
        with self:
            check(self.driver.cuMemHostAlloc(<void**>&pinned, CHUNKS * CHUNK_BYTES, 0), "cuMemHostAlloc")
            for i in range(CHUNKS):
                self.chunks[i].data, self.chunks[i].event = pinned + i * CHUNK_BYTES, self.new_event()
            self.landing_read = self.new_event()

    cdef Block allocate(self, Py_ssize_t size):
        cdef Block block = Block.__new__(Block)
        cdef cuda.CUresult status
        block.size = size_class(size)
        # The block that was let go of last comes first, so a plan finds the addresses that its graphs hold.
        while not self.spare.get(block.size) and block.size < 2 * size:
            block.size = size_class(block.size + 1)
        if self.spare.get(block.size):
            block.address = self.spare[block.size].pop()
            self.spare_bytes -= block.size
        else:
            block.size = size_class(size)
            self.spare.setdefault(block.size, [])
            if self.spare_bytes > max(SPARE_ALLOWANCE, self.used_bytes + size):
                self.trim()
            status = self.driver.cuMemAlloc_v2(&block.address, block.size)
            if status == cuda.CUDA_ERROR_OUT_OF_MEMORY:
                self.trim()
                status = self.driver.cuMemAlloc_v2(&block.address, block.size)
            if status == cuda.CUDA_ERROR_OUT_OF_MEMORY:
                raise MemoryError(
                    f"GPU {self.index} has no room for {block.size / 2.0**20:,.1f} MiB more; "
                    f"cntkpy is using {self.used_bytes / 2.0**20:,.1f} MiB of it"
                )
            check(status, "cuMemAlloc")
        block.memory = self
        self.used_bytes += block.size
        return block

    cdef int trim(self) except -1:
        self.wait()
        self.landing = None
        for size, addresses in self.spare.items():
            while addresses:
                self.spare_bytes -= size
                check(self.driver.cuMemFree_v2(addresses.pop()), "cuMemFree")
        return 0

    def release_spare(self):
        with self:
            self.trim()

    cdef Chunk* free_chunk(self) except NULL nogil:
        cdef Chunk* chunk = &self.chunks[self.chunks_taken % CHUNKS]
        self.chunks_taken += 1
        self.settle(chunk)
        return chunk

    cdef int settle(self, Chunk* chunk) except -1 nogil:
        return check(self.driver.cuEventSynchronize(chunk.event), "cuEventSynchronize")

    cdef int send(self, CUdeviceptr target, Chunk* chunk, Py_ssize_t size, CUstream stream) except -1 nogil:
        check(self.driver.cuMemcpyHtoDAsync_v2(target, chunk.data, size, stream), "cuMemcpyHtoDAsync")
        return check(self.driver.cuEventRecord(chunk.event, stream), "cuEventRecord")

    cdef Chunk* request(self, CUdeviceptr source, Py_ssize_t size) except NULL nogil:
        """Start a copy into a chunk, which can be read after `settle`."""
        cdef Chunk* chunk = self.free_chunk()
        check(self.driver.cuMemcpyDtoHAsync_v2(chunk.data, source, size, self.stream), "cuMemcpyDtoHAsync")
        check(self.driver.cuEventRecord(chunk.event, self.stream), "cuEventRecord")
        return chunk

    cdef int upload(self, CUdeviceptr target, const char* source, Py_ssize_t size, CUstream stream) except -1 nogil:
        """One chunk is filled while the last is on its way. The source is free when this returns."""
        cdef Chunk* chunk
        cdef Py_ssize_t part, done = 0
        while done < size:
            chunk, part = self.free_chunk(), min(size - done, <Py_ssize_t>CHUNK_BYTES)
            memcpy(chunk.data, source + done, part)
            self.send(target + done, chunk, part, stream)
            done += part
        return 0

    cdef int download(self, char* target, CUdeviceptr source, Py_ssize_t size) except -1 nogil:
        """Waits for all the work before it."""
        cdef Chunk* ready
        cdef Chunk* coming = NULL
        cdef Py_ssize_t start = -CHUNK_BYTES
        while start < size:
            ready, start = coming, start + CHUNK_BYTES
            if start < size:
                coming = self.request(source + start, min(size - start, <Py_ssize_t>CHUNK_BYTES))
            if ready != NULL:
                self.settle(ready)
                memcpy(target + start - CHUNK_BYTES, ready.data, CHUNK_BYTES - max(0, start - size))
        return 0

    cdef int copy(self, CUdeviceptr target, CUdeviceptr source, Py_ssize_t size) except -1 nogil:
        if size:
            check(self.driver.cuMemcpyDtoDAsync_v2(target, source, size, self.stream), "cuMemcpyDtoDAsync")
        return 0

    cdef CUdeviceptr open_landing(self, Py_ssize_t size) except 0:
        """Memory that the upload stream may fill while earlier work still runs."""
        if self.landing is None or self.landing.size < size:
            self.landing = None
            self.landing = self.allocate(size)
            self.follow(self.upload_stream, self.stream)
        check(self.driver.cuStreamWaitEvent(self.upload_stream, self.landing_read, 0), "cuStreamWaitEvent")
        return self.landing.address

    cdef int close_landing(self, CUdeviceptr target, Py_ssize_t size) except -1 nogil:
        """Move what was uploaded to its place, once the earlier work is done."""
        self.follow(self.stream, self.upload_stream)
        self.copy(target, self.landing.address, size)
        return check(self.driver.cuEventRecord(self.landing_read, self.stream), "cuEventRecord")
