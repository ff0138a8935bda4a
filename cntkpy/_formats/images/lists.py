"""Map files, which name images or hold them in base64, each with a class and perhaps a key."""

import binascii
import codecs
import os
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache

import numpy as np

from cntkpy._formats.textfile import excerpt, line_error, listed_path, numbered_lines

MAX_ENCODED_BYTES = 2**29

_IN_ARCHIVE = re.compile(r"(.*?\.zip)@[/\\]?(.+)", re.IGNORECASE)


def _fields(line: str) -> list[str]:
    return [field.strip().strip('"') for field in line.split("\t")]


class ImageList(ABC):
    """Without a key, an entry's key is its number among the entries. Classes are checked if there are `classes`."""

    def __init__(self, path: str, classes: int | None) -> None:
        self.path, self._classes = path, classes
        self._directory = os.getcwd()
        self.keys: list[str] = []
        self.lines: list[int] = []
        self._labels: list[int] = []
        self._columns = 0
        self._index()
        if not self.keys:
            raise ValueError(f"{path}: lists no images")
        self.labels = np.array(self._labels, np.int32)

    @abstractmethod
    def _index(self) -> None: ...

    @abstractmethod
    def read(self, index: int) -> bytes:
        """The encoded image."""

    def error(self, index: int, cause: object) -> ValueError:
        return line_error(self.path, self.lines[index], str(cause))

    def _class(self, line: int, label: str, classes: int) -> int:
        with suppress(ValueError):
            if (number := float(label)).is_integer() and 0 <= number < classes:
                return int(number)
        raise line_error(self.path, line, f"expected a class from 0 to {classes - 1}, got {excerpt(label)}")

    def _add(self, line: int, fields: list[str], label_column: int, form: str) -> None:
        if len(fields) not in (2, 3):
            raise line_error(
                self.path, line, f"expected [key,] {form}, separated by tabs; got {excerpt(' '.join(fields))}"
            )
        if self.keys and len(fields) != self._columns:
            raise line_error(
                self.path, line, f"has {len(fields)} columns, but line {self.lines[0]} has {self._columns}"
            )
        self._columns = len(fields)
        self._labels.append(0 if self._classes is None else self._class(line, fields[label_column], self._classes))
        self.keys.append(fields[0] if len(fields) == 3 else str(len(self.keys)))
        self.lines.append(line)


class ImageFiles(ImageList):
    """Lines of ``[key] path class``. ``a.zip@/member`` is a file in an archive."""

    def _index(self) -> None:
        self._names: list[str] = []
        # A forked process must not share the file position of an open archive.
        self._archive = lru_cache(64)(lambda path, process: zipfile.ZipFile(path))
        for line, text in numbered_lines(self.path):
            fields = _fields(text)
            self._add(line, fields, -1, "path, class")
            self._names.append(fields[-2])

    def read(self, index: int) -> bytes:
        name = self._names[index]
        member = _IN_ARCHIVE.fullmatch(name) if "@" in name else None
        if not member:
            with open(listed_path(name, self.path, "", self._directory), "rb", buffering=0) as file:
                _check_size(file.seek(0, 2))
                file.seek(0)
                return file.read()
        try:
            archive = self._archive(listed_path(member[1], self.path, "", self._directory), os.getpid())
            entry = archive.getinfo(member[2].replace("\\", "/"))
            _check_size(entry.file_size)
            return archive.read(entry)
        except (KeyError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"cannot read from the archive: {error}") from None

    def error(self, index: int, cause: object) -> ValueError:
        return super().error(index, f"{self._names[index]}: {cause}")


class Base64Images(ImageList):
    """Lines of ``[key] class image``. Only the images' places are kept in memory."""

    def _index(self) -> None:
        self._places: list[tuple[int, int]] = []
        with open(self.path, "rb", buffering=2**20) as file:
            position = 0
            for line, text in enumerate(iter(lambda: file.readline(MAX_ENCODED_BYTES), b""), 1):
                start, position = position, position + len(text)
                if len(text) == MAX_ENCODED_BYTES:
                    raise line_error(self.path, line, f"is longer than the limit of {MAX_ENCODED_BYTES:,} bytes")
                if b"\0" in text[:4]:
                    raise line_error(self.path, line, "holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8")
                text = text.rstrip()
                if b"\r" in text:
                    raise line_error(self.path, line, "ends in a bare CR; save the file with LF or CRLF line ends")
                if text.removeprefix(codecs.BOM_UTF8):
                    image = text.rfind(b"\t") + 1
                    fields = _fields(text[: image + 20].decode("utf-8-sig", "surrogateescape").lstrip())
                    self._add(line, fields, -2, "class, base64 image")
                    self._places.append((start + image, len(text) - image))

    def read(self, index: int) -> bytes:
        start, length = self._places[index]
        with open(os.path.join(self._directory, self.path), "rb", buffering=0) as file:
            file.seek(start)
            try:
                return binascii.a2b_base64(file.read(length).strip(b' "'), strict_mode=True)
            except binascii.Error as error:
                raise ValueError(f"the image is not in base64: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_ENCODED_BYTES:
        raise ValueError(f"its {size:,} bytes are over the limit of {MAX_ENCODED_BYTES:,}")
