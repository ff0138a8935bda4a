"""A data file that stays open while a source reads it."""

import os
import stat
import weakref

import numpy as np

from cntkpy.io.corpus import DataError


class DataFile:
    """Reads name their offset, so threads and forked processes share no state. Renaming or replacing is harmless."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fsdecode(path)
        # Checked first, because opening a pipe waits for its writer.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise DataError(f"{self.name}: not a regular file; data is read more than once, and out of order")
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.size = os.fstat(self.descriptor).st_size

    def changed(self) -> DataError:
        return DataError(f"{self.name}: the file has changed since the source opened it")

    def check_unchanged(self) -> None:
        if os.fstat(self.descriptor).st_size < self.size:
            raise self.changed()

    def read(self, offset: int, count: int) -> np.ndarray:
        """A new array of `count` bytes, which must lie within `size`."""
        content = np.empty(count, np.uint8)
        done = 0
        while done < count:
            got = os.preadv(self.descriptor, [content[done:].data], offset + done)
            if got == 0:
                raise self.changed()
            done += got
        return content
