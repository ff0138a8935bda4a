"""Text that knows the file and line it came from."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

MAX_TEXT_LENGTH = 2**23


class Location(NamedTuple):
    """A line of a file. Line 0 stands for a source without lines."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


class ConfigError(ValueError):
    """A fault in a config. The message opens with `location`."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(location, message)
        self.location = location

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


@dataclass(frozen=True)
class Text:
    """A string, with the origin of each of its lines."""

    string: str
    origins: Sequence[Location]

    @classmethod
    def at(cls, string: str, location: Location) -> Text:
        """A string that is all attributed to one place."""
        return cls(string, [location] * (string.count("\n") + 1))

    @classmethod
    def join(cls, texts: Iterable[Text]) -> Text:
        """One or more texts, each starting a line."""
        parts = list(texts)
        return cls("\n".join(part.string for part in parts), [origin for part in parts for origin in part.origins])

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.string)]

    def _line(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) if len(self.origins) > 1 else 0

    def location(self, offset: int = 0) -> Location:
        """Where the character at `offset` was written."""
        return self.origins[self._line(offset)]

    def error(self, message: str, offset: int = 0) -> ConfigError:
        return ConfigError(self.location(offset), message)

    def slice(self, start: int, stop: int) -> Text:
        return Text(self.string[start:stop], self.origins[self._line(start) : self._line(max(start, stop)) + 1])

    def trimmed(self, start: int, stop: int) -> Text:
        """A slice without the white space around it."""
        part = self.string[start:stop].rstrip()
        stop = start + len(part)
        return self.slice(stop - len(part.lstrip()), stop)
