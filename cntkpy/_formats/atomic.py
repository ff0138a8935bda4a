"""Replacing a file in one step, so that a kill or a full disk leaves the previous one whole."""

import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_NAME_LENGTH = 56  # characters of up to four bytes, in a file name of 255


def _discard(file: BinaryIO, temporary: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(temporary)
        with suppress(OSError):
            file.close()


def remove_drafts(folder: str, names: str) -> None:
    """Those that killed processes left for the files that a pattern matches. A name that was cut short is no proof."""
    for entry in os.listdir(folder) if os.path.isdir(folder) else []:
        match = re.fullmatch(rf"\.({names})\.[0-9a-f]{{8}}\.tmp", entry)
        if match and len(match[1]) < _NAME_LENGTH:
            with suppress(OSError):
                os.unlink(os.path.join(folder, entry))


class Draft:
    """A hidden `file` beside `path`, which is removed by `discard`, or when it is dropped, unless it was committed.

    Missing folders are made, a symbolic link is followed, and the permissions of the previous file carry over.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._target = target = os.path.realpath(path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise (IsADirectoryError if os.path.isdir(target) else OSError)(f"{os.fspath(path)} is not a regular file")
        folder, name = os.path.split(target)
        os.makedirs(folder, exist_ok=True)
        self._temporary = os.path.join(folder, f".{name[:_NAME_LENGTH]}.{os.urandom(4).hex()}.tmp")
        self.file: BinaryIO = open(self._temporary, "xb")  # noqa: SIM115
        self.discard = weakref.finalize(self, _discard, self.file, self._temporary, os.getpid())
        with suppress(OSError):
            shutil.copymode(target, self._temporary)

    def commit(self) -> None:
        """Take the place of `path`, once the data is on the disk."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        os.replace(self._temporary, self._target)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The file of a `Draft` that is committed if the block ends without an error."""
    draft = Draft(path)
    try:
        yield draft.file
        draft.commit()
    finally:
        draft.discard()
