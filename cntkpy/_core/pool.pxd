from cntkpy._core.abi cimport Team


# Both need the GIL. `dismiss` raises what a signal handler raised while the team was at work.
cdef Team* hire() except NULL
cdef int dismiss(Team* team) except -1
cdef void rest_workers() noexcept nogil
