"""The numbers, strings and matrices of a legacy file. Nothing is read before it is known to be there."""

import re
import struct
from typing import Any, NoReturn

import numpy as np

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._graph.variables import MAX_RANK

MAX_NAME = 2**16
_TEXT = re.compile(rb"((?:..){0,%d}?)\0\0" % MAX_NAME, re.DOTALL)
_ELEMENTS = {2: "<f2", 4: "<f4", 8: "<f8"}


def encoded(text: str) -> bytes:
    return f"{text}\0".encode("utf-16-le")


class Stream:
    def __init__(self, data: memoryview) -> None:
        self.data, self.position = data, 0

    def fail(self, problem: str) -> NoReturn:
        raise ModelFileError(f"it is cut short or damaged at byte {self.position}: {problem}")

    def take(self, size: int) -> memoryview:
        if size > len(self.data) - self.position:
            self.fail(f"{size} more bytes are due")
        self.position += size
        return self.data[self.position - size : self.position]

    def numbers(self, codes: str) -> tuple[Any, ...]:
        """`codes` are those of `struct`."""
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def number(self, code: str) -> Any:
        return self.numbers(code)[0]

    def counted(self, code: str, count_code: str = "Q", most: int = MAX_RANK) -> tuple[Any, ...]:
        if not 0 <= (count := self.number(count_code)) <= most:
            self.fail(f"a list has {count} items")
        return self.numbers(f"{count}{code}")

    def text(self) -> str:
        if not (match := _TEXT.match(self.data, self.position)):
            self.fail("a name does not end")
        self.position = match.end()
        return match[1].decode("utf-16-le", "replace")

    def texts(self) -> list[str]:
        return [self.text() for _ in range(self.number("Q"))]

    def has(self, marker: str) -> bool:
        """Passes the marker if it is next."""
        wanted = encoded(marker)
        is_next = self.data[self.position : self.position + len(wanted)] == wanted
        self.position += is_next * len(wanted)
        return is_next

    def expect(self, marker: str) -> None:
        if not self.has(marker):
            self.fail(f"the marker {marker} is missing")

    def shape(self) -> tuple[int, ...]:
        """In Python's order."""
        return self.counted("I", "I")[::-1]

    def shape_or_image(self) -> tuple[int, ...]:
        """The oldest files have a width, a height and channels of eight bytes each, where later ones have a shape."""
        first, second = self.numbers("II")
        self.position -= 8
        if second or not first:
            return self.shape()
        width, height, channels = self.numbers("QQQ")
        return height, width, channels

    def flags(self) -> tuple[bool, ...]:
        return self.counted("?")[::-1]

    def matrix(self) -> np.ndarray:
        """Its elements, as a view of the file."""
        if self.number("c") == b"s":
            raise ModelFileError("sparse parameters are not supported")
        self.expect("BMAT")
        size, _, (_, rows, columns) = self.number("Q"), self.text(), self.numbers("iQQ")
        if size not in _ELEMENTS:
            self.fail(f"a matrix has elements of {size} bytes")
        elements = np.frombuffer(self.take(size * rows * columns), _ELEMENTS[size])
        self.expect("EMAT")
        return elements
