from cntkpy._core.cuda.api cimport CUdeviceptr, CUevent, CUstream
from cntkpy._core.cuda.driver cimport Context


cdef enum:
    CHUNKS = 4
    CHUNK_BYTES = 4194304
    ALIGNMENT = 256

cdef struct Chunk:
    char* data  # pinned
    CUevent event  # recorded after the last copy that uses it


cdef class Block:
    cdef Memory memory
    cdef CUdeviceptr address
    cdef Py_ssize_t size


cdef class Memory(Context):
    cdef dict spare  # by size, the addresses of blocks that are not in use
    cdef readonly Py_ssize_t used_bytes, spare_bytes
    cdef Chunk chunks[CHUNKS]
    cdef Py_ssize_t chunks_taken
    cdef Block landing
    cdef CUevent landing_read

    cdef Block allocate(self, Py_ssize_t size)
    cdef int trim(self) except -1
    cdef Chunk* free_chunk(self) except NULL nogil
    cdef int send(self, CUdeviceptr target, Chunk* chunk, Py_ssize_t size, CUstream stream) except -1 nogil
    cdef Chunk* request(self, CUdeviceptr source, Py_ssize_t size) except NULL nogil
    cdef int settle(self, Chunk* chunk) except -1 nogil
    cdef int upload(self, CUdeviceptr target, const char* source, Py_ssize_t size, CUstream stream) except -1 nogil
    cdef int download(self, char* target, CUdeviceptr source, Py_ssize_t size) except -1 nogil
    cdef int copy(self, CUdeviceptr target, CUdeviceptr source, Py_ssize_t size) except -1 nogil
    cdef CUdeviceptr open_landing(self, Py_ssize_t size) except 0
    cdef int close_landing(self, CUdeviceptr target, Py_ssize_t size) except -1 nogil


cdef inline Py_ssize_t aligned(Py_ssize_t size) noexcept nogil:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
