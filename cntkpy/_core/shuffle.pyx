"""CNTK's shuffles. Each draw depends on the swaps before it, so they cannot be written on whole arrays."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from cntkpy._core.search cimport last_at_most
from cntkpy._core.twister cimport Twister

import numpy as np

cdef extern from *:
    void __builtin_prefetch(const void*) noexcept nogil

cdef enum:
    AHEAD = 32


cdef struct Slot:
    int32_t home  # the shuffled place of the sequence's chunk
    uint32_t member  # its number within that chunk


def permutation(Py_ssize_t count, seed, bint fisher_yates=False):
    """0 .. count - 1 after swapping each entry with one drawn from the whole range or, if asked, from itself on."""
    order = np.arange(count, dtype=np.int64)
    cdef int64_t[::1] entries = order
    cdef Twister twister = Twister(seed)
    cdef Py_ssize_t i, j, low
    with nogil:
        for i in range(count):
            low = i if fisher_yates else 0
            j = low + twister.next() % <size_t>(count - low)
            entries[i], entries[j] = entries[j], entries[i]
    return order


cdef class WindowShuffle:
    """Shuffles a sweep's sequences so that each stays in the window of its chunk, holding one window at a time.

    Chunks are numbered by their shuffled place. Chunk c has the slots from `slots[c]` to `slots[c + 1]`, the sequences
    from `firsts[c]` on, and the window from `lows[c]` to `highs[c]`. Windows hold their chunk and never move back.
    """

    cdef const int64_t[::1] slots, firsts, lows, highs
    cdef Twister twister
    cdef uint64_t[AHEAD] draws  # a ring of the next draws, which starts at `turn`
    cdef size_t turn
    cdef vector[Slot] held
    cdef int64_t base  # the slot that held[0] is
    cdef int64_t laid, shuffled  # chunks
    cdef int64_t delivered  # slots

    def __init__(self, slots, firsts, lows, highs, seed):
        self.slots, self.firsts, self.lows, self.highs = slots, firsts, lows, highs
        self.twister = Twister(seed)
        for turn in range(<size_t>AHEAD):
            self.draws[turn] = self.twister.next()

    cdef int shuffle_chunk(self) except -1 nogil:
        cdef int64_t chunk = self.shuffled, low = self.lows[chunk], high = self.highs[chunk]
        cdef int64_t slot, other, place, member
        if self.delivered - self.base > <int64_t>self.held.size() // 2:
            self.held.erase(self.held.begin(), self.held.begin() + (self.delivered - self.base))
            self.base = self.delivered
        if chunk == 0:
            self.held.reserve(self.slots[high])
        while self.laid < high:
            for member in range(self.slots[self.laid + 1] - self.slots[self.laid]):
                self.held.push_back(Slot(self.laid, member))
            self.laid += 1
        cdef Slot* held = self.held.data()
        cdef Slot mine, theirs
        cdef int64_t first = self.slots[low]
        cdef size_t choices = self.slots[high] - first
        cdef bint unbounded = self.lows[self.lows.shape[0] - 1] == 0 and self.highs[0] == self.highs.shape[0]
        cdef uint64_t[AHEAD] drawn
        cdef uint64_t draw
        cdef size_t turn
        for turn in range(<size_t>AHEAD):
            drawn[turn] = self.draws[(self.turn + turn) % AHEAD] % choices
        turn = 0
        for slot in range(self.slots[chunk], self.slots[chunk + 1]):
            mine = held[slot - self.base]
            while True:
                other = first + drawn[turn % AHEAD]
                # Draws are made ahead of their use, so that their slots are in the cache by then.
                self.draws[(self.turn + turn) % AHEAD] = draw = self.twister.next()
                drawn[turn % AHEAD] = draw % choices
                __builtin_prefetch(held + first - self.base + drawn[turn % AHEAD])
                turn += 1
                theirs = held[other - self.base]
                if unbounded:
                    break
                if low <= theirs.home < high:
                    place = low + last_at_most(&self.slots[low], high - low, other)
                    if self.lows[place] <= mine.home < self.highs[place]:
                        break
            held[slot - self.base] = theirs
            held[other - self.base] = mine
        self.turn += turn
        self.shuffled += 1
        return 0

    def take(self, int64_t count):
        """The sequences in the next `count` slots, or in all that are left, and the places of their chunks."""
        cdef int64_t chunks = self.lows.shape[0], i
        count = min(count, self.slots[chunks] - self.delivered)
        sequences, homes = np.empty(count, np.int64), np.empty(count, np.int64)
        cdef int64_t[::1] sequence_of = sequences, home_of = homes
        cdef Slot slot
        with nogil:
            while self.shuffled < chunks and self.slots[self.lows[self.shuffled]] < self.delivered + count:
                self.shuffle_chunk()
            for i in range(count):
                slot = self.held[self.delivered - self.base + i]
                sequence_of[i] = self.firsts[slot.home] + slot.member
                home_of[i] = slot.home
        self.delivered += count
        return sequences, homes
