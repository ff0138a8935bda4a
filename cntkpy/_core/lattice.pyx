"""The two searches of sequence training: for the states of a unit over some frames, and for the paths of a lattice."""

from libc.math cimport INFINITY, exp, fabs, log1p
from libc.stdint cimport int32_t, int64_t, uint8_t

import numpy as np


cdef enum:
    STATES = 3


def align_units(
    const double[:, :] scores,
    const int64_t[:, :] classes,
    const double[:, :, :] transitions,
    const int64_t[:] units,
    const int64_t[:] starts,
    const int64_t[:] durations,
):
    """The score of each unit's best path over its frames; and the classes along those paths, one after another.

    Every unit has three `classes`. The rows of its `transitions` are the entry and the states, and the columns the
    states and the exit.
    """
    totals, paths = np.empty(len(units)), np.empty(np.sum(durations), np.int32)
    cdef double[:] total = totals
    cdef int32_t[:] path = paths
    cdef uint8_t[:, :] came_from = np.empty((np.max(durations, initial=0) + 1, STATES + 1), np.uint8)
    cdef double before[STATES + 1]
    cdef double now[STATES + 1]
    cdef Py_ssize_t i, unit, time, state, source, written = 0
    with nogil:
        for i in range(units.shape[0]):
            unit, before[0] = units[i], 0
            for state in range(STATES):
                before[state + 1] = -INFINITY
            for time in range(durations[i] + 1):
                for state in range(STATES + 1):
                    now[state], came_from[time, state] = -INFINITY, 0
                    for source in range(STATES + 1):
                        if before[source] + transitions[unit, source, state] > now[state]:
                            now[state] = before[source] + transitions[unit, source, state]
                            came_from[time, state] = max(source - 1, 0)
                before[0] = -INFINITY
                for state in range(STATES if time < durations[i] else 0):
                    before[state + 1] = now[state] + scores[starts[i] + time, classes[unit, state]]
            total[i], state = now[STATES], STATES
            for time in range(durations[i], 0, -1):
                state = came_from[time, state]
                path[written + time - 1] = classes[unit, state]
            written += durations[i]
    return totals, paths


def sum_paths(
    Py_ssize_t nodes,
    Py_ssize_t origin,
    const int64_t[:] starts,
    const int64_t[:] ends,
    const double[:] scores,
    const double[:] gains,
):
    """For each node, the log of the summed scores of the paths from `origin`, and their mean sum of gains.

    An edge must come after those that end where it starts.
    """
    totals, means = np.full(nodes, -np.inf), np.zeros(nodes)
    cdef double[:] total = totals, mean = means
    cdef double score
    cdef Py_ssize_t edge, end
    total[origin] = 0
    with nogil:
        for edge in range(starts.shape[0]):
            score, end = total[starts[edge]] + scores[edge], ends[edge]
            if score != -INFINITY:
                total[end] = max(score, total[end]) + log1p(exp(-fabs(score - total[end])))
                mean[end] += exp(score - total[end]) * (mean[starts[edge]] + gains[edge] - mean[end])
    return totals, means
