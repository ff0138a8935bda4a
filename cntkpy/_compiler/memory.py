"""Places temporaries so that those alive at the same time do not overlap."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

CACHE_LINE = 64


@dataclass
class Lifetime:
    region: int
    size: int  # bytes for each row
    first: int
    last: int


class _Region:
    def __init__(self) -> None:
        self.size = 0
        self.holes: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        fitting = [(end - start, position) for position, (start, end) in enumerate(self.holes) if end - start >= size]
        if fitting:
            position = min(fitting)[1]
            start, end = self.holes[position]
            self.holes[position : position + 1] = [(start + size, end)] * (end > start + size)
            return start
        start = self.holes.pop()[0] if self.holes and self.holes[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def release(self, start: int, end: int) -> None:
        position = bisect(self.holes, (start, end))
        if position < len(self.holes) and self.holes[position][0] == end:
            end = self.holes.pop(position)[1]
        if position and self.holes[position - 1][1] == start:
            position -= 1
            start = self.holes.pop(position)[0]
        self.holes.insert(position, (start, end))


def place(lifetimes: Sequence[Lifetime], region_count: int, reuse: bool) -> tuple[list[int], list[int]]:
    """Each temporary's offset in its region, and each region's size, in bytes for each row."""
    regions = [_Region() for _ in range(region_count)]
    offsets = [0] * len(lifetimes)
    events = defaultdict(list)
    for number, lifetime in enumerate(lifetimes):
        events[lifetime.first, False].append(number)
        events[lifetime.last, True].append(number)
    for (_, ends), numbers in sorted(events.items()):
        for number in numbers:
            region, size = regions[lifetimes[number].region], -(-lifetimes[number].size // CACHE_LINE) * CACHE_LINE
            if not ends:
                offsets[number] = region.take(size)
            elif reuse:
                region.release(offsets[number], offsets[number] + size)
    return offsets, [region.size for region in regions]
