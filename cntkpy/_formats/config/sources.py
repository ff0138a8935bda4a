"""Gathers files, includes and command-line arguments into one text without comments."""

import os
import re
from collections.abc import Iterable

from cntkpy._formats.config.text import MAX_TEXT_LENGTH, ConfigError, Location, Text
from cntkpy._formats.textfile import excerpt, native_path, read_text

MAX_INCLUDE_DEPTH = 50

_QUOTE_OR_COMMENT = re.compile(r'("[^"\n]*")|(?<!\S)#.*')
_INCLUDE = re.compile(r"\s*include\s*=(.*)", re.IGNORECASE)
_ARGUMENT = re.compile(r"\s*(configFile|currentDirectory)\s*=(.*)", re.IGNORECASE | re.DOTALL)


def listed_paths(listed: str) -> list[str]:
    """The files in `a+b`. A name that holds a plus sign stands whole if there is such a file."""
    whole = native_path(listed.strip().strip('"'))
    return [whole] if os.path.isfile(whole) else [native_path(part.strip().strip('"')) for part in listed.split("+")]


class _Gatherer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.origins: list[Location] = []
        self.length = 0
        self.seen: set[str] = set()
        self.open_files: dict[str, str] = {}

    def text(self, name: str) -> Text:
        return Text("\n".join(self.lines), self.origins or [Location(name)])

    def add_string(self, string: str, name: str, numbered: bool = True) -> None:
        self.length += len(string)
        if self.length > MAX_TEXT_LENGTH:
            raise ConfigError(Location(name), f"the config is longer than the limit of {MAX_TEXT_LENGTH:,} characters")
        string = string.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        for number, line in enumerate(_QUOTE_OR_COMMENT.sub(r"\1", string).split("\n"), 1):
            if not line or line.isspace():
                continue
            location = Location(name, number if numbered else 0)
            if include := _INCLUDE.match(line):
                self._include(include[1].rstrip().removesuffix(";"), location)
            else:
                self.lines.append(line)
                self.origins.append(location)

    def _include(self, listed: str, location: Location) -> None:
        if "$" in listed:
            raise ConfigError(location, f"include cannot use $name$, as in {excerpt(listed.strip())}")
        for path in listed_paths(listed):
            beside = os.path.join(os.path.dirname(location.file), path)
            self.add_file(beside if self.open_files and not os.path.exists(path) else path, location)

    def add_file(self, path: str, location: Location) -> bool:
        """Splice a file in, unless that has been done before. `location` is what names it."""
        try:
            identity = os.path.realpath(path)
            string = None if identity in self.seen else read_text(path, MAX_TEXT_LENGTH)
        except (OSError, ValueError) as error:
            raise ConfigError(location, f"cannot read the config file: {error}") from None
        if identity in self.open_files:
            raise ConfigError(location, f"include is recursive: {' -> '.join([*self.open_files.values(), path])}")
        if string is None:
            return False
        if len(self.open_files) > MAX_INCLUDE_DEPTH:
            raise ConfigError(location, f"including {path} nests deeper than the limit of {MAX_INCLUDE_DEPTH} files")
        self.seen.add(identity)
        self.open_files[identity] = path
        self.add_string(string, path)
        del self.open_files[identity]
        return True


def source_from_string(string: str, name: str = "config text") -> Text:
    gatherer = _Gatherer()
    gatherer.add_string(string, name)
    return gatherer.text(name)


def source_from_file(path: str | os.PathLike[str], named_at: Location | None = None) -> Text:
    """A file's text. A failure to read it is reported at `named_at`, the place that asked for it."""
    gatherer, name = _Gatherer(), os.fspath(path)
    gatherer.add_file(name, named_at or Location(name))
    return gatherer.text(name)


def source_from_arguments(arguments: Iterable[str]) -> Text:
    gatherer = _Gatherer()
    for number, argument in enumerate(arguments, 1):
        location = Location(f"command line, argument {number}")
        special = _ARGUMENT.match(argument)
        if special and special[1].lower() == "configfile":
            for path in listed_paths(special[2]):
                if not gatherer.add_file(path, location):
                    raise ConfigError(location, f"configFile names {path}, which has been read already")
            continue
        if special:
            folder = native_path(special[2].strip().strip('"'))
            try:
                os.chdir(folder)
            except (OSError, ValueError) as error:
                raise ConfigError(location, f"currentDirectory: {error}") from None
            argument = f'{special[1]}="{folder}"'
        gatherer.add_string(argument, location.file, numbered=False)
    return gatherer.text("command line")
