"""Keeps the copies of storages on GPUs in step with the host's."""

cimport numpy as cnp

cnp.import_array()


cdef class Copy:
    """What a GPU holds of a storage."""

    def hand_back(self, Storage storage):
        cdef char* target = <char*>cnp.PyArray_DATA(storage.host)
        with self.gpu:
            if storage.newest is self:
                with nogil:
                    self.gpu.download(target, self.block.address, storage.counted)
                storage.set_newest(None)

    cdef int refresh(self, Storage storage) except -1:
        cdef const char* source = <char*>cnp.PyArray_DATA(storage.host)
        cdef uint64_t version = storage.version
        if not self.is_filled or self.version != version:
            with nogil:
                self.gpu.upload(self.block.address, source, storage.counted, self.gpu.stream)
            self.version, self.is_filled = version, True
        return 0

    cdef void mark_written(self, Storage storage) noexcept:
        storage.version += 1
        self.version = storage.version
        storage.set_newest(self)


cdef Copy copy_on(Gpu gpu, Storage storage):
    cdef Copy copy
    if storage.copies is None:
        storage.copies = {}
    if gpu not in storage.copies:
        copy = Copy.__new__(Copy)
        copy.gpu, copy.block = gpu, gpu.allocate(storage.counted)
        storage.copies[gpu] = copy
    return storage.copies[gpu]
