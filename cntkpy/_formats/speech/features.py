"""HTK feature files, and the scp lists that cut utterances from them."""

import os
import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntkpy._formats.textfile import excerpt, line_error, listed_path, numbered_lines

_HEADER_BYTES = 12
_KINDS = {6: "MFCC", 7: "FBANK", 9: "USER", 11: "PLP", 12: "FESTREAM"}
_COMPRESSED = 0x400
_RANGE = re.compile(r"\[\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*\]")


def utterance_key(name: str) -> str:
    """What joins an utterance's features, labels and lattice: its name without an extension."""
    stem, dot, extension = name.rpartition(".")
    return stem if dot and "/" not in extension and "\\" not in extension else name


class FeatureFile(NamedTuple):
    """The header of a feature file, checked against the file's size."""

    path: str
    frames: int
    dim: int
    element: np.dtype

    @classmethod
    def open(cls, path: str) -> FeatureFile:
        with open(path, "rb", buffering=0) as file:
            header, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
        if len(header) < _HEADER_BYTES:
            raise ValueError(f"{path} is too short for an HTK feature file")
        # Nothing marks the byte order, but a frame period read the wrong way round is huge.
        order = min("><", key=lambda order: struct.unpack_from(order + "I", header, 4))
        frames, _, frame_bytes, kind = struct.unpack(order + "iIHH", header)
        if kind & 63 not in _KINDS:
            kinds = ", ".join(_KINDS.values())
            raise ValueError(f"{path} is no HTK file of {kinds} features: its header gives kind {kind & 63}")
        element = np.dtype(order + ("i2" if kind & _COMPRESSED else "f4"))
        # A compressed file opens with two float32 vectors, which count as four frames.
        reserved = 4 if kind & _COMPRESSED else 0
        if frames < reserved or not frame_bytes or frame_bytes % element.itemsize:
            raise ValueError(f"{path} is damaged: its header gives {frames} frames of {frame_bytes} bytes")
        if _HEADER_BYTES + frames * frame_bytes > size:
            raise ValueError(f"{path} is cut short: {size} bytes cannot hold {frames} frames of {frame_bytes} bytes")
        return cls(path, frames - reserved, frame_bytes // element.itemsize, element)

    def read(self, first: int, out: np.ndarray) -> None:
        """Fill the float32 rows of `out` with the frames from `first` on."""
        compressed = self.element.kind == "i"
        scaling = np.empty((2 if compressed else 0, self.dim), self.element.byteorder + "f4")
        stored = np.empty(out.shape, self.element) if compressed else out.view(self.element)
        with open(self.path, "rb") as file:
            file.seek(_HEADER_BYTES)
            count = file.readinto(scaling.data) if compressed else 0
            file.seek(first * self.dim * self.element.itemsize, os.SEEK_CUR)
            if count + file.readinto(stored.data) != scaling.nbytes + stored.nbytes:
                raise ValueError(f"{self.path} has been cut short since it was opened")
        if compressed:
            with np.errstate(all="ignore"):
                np.divide(stored + scaling[1], scaling[0], out=out)
            if not np.isfinite(out).all():
                raise ValueError(f"{self.path} is damaged: its compression factors give no finite values")
        elif not self.element.isnative:
            # Flat arrays over the same memory are converted in place, several times faster than by `byteswap`.
            out.reshape(-1)[:] = stored.reshape(-1)


@dataclass
class Utterances:
    """The entries of an scp list: each is `lengths` frames, from `firsts` on, of the file numbered `sources`."""

    keys: list[str]
    files: list[FeatureFile]
    sources: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray

    @property
    def dim(self) -> int:
        return self.files[0].dim

    def select(self, chosen: np.ndarray) -> Utterances:
        keys = [self.keys[index] for index in chosen.tolist()]
        return Utterances(keys, self.files, self.sources[chosen], self.firsts[chosen], self.lengths[chosen])

    def read(self, chosen: np.ndarray) -> np.ndarray:
        """The frames of the chosen utterances, one after another."""
        sources, firsts, lengths = self.sources[chosen], self.firsts[chosen], self.lengths[chosen]
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        frames = np.empty((offsets[-1], self.dim), np.float32)
        # Neighbours in one archive take one read.
        runs = np.flatnonzero((np.diff(sources, prepend=-1) != 0) | (np.diff(firsts - offsets[:-1], prepend=0) != 0))
        for start, stop in zip(runs, [*runs[1:], len(chosen)], strict=False):
            self.files[sources[start]].read(int(firsts[start]), frames[offsets[start] : offsets[stop]])
        return frames


def read_scp(path: str, prefix: str = "") -> Utterances:
    """Lines of ``name=file[first,last]``. Without a range the file is whole; without a name, the file's name serves."""
    keys: list[str] = []
    files: list[FeatureFile] = []
    numbers: dict[str, int] = {}
    entries = []
    for line, text in numbered_lines(path):
        bracket = text.rfind("[")
        span = _RANGE.fullmatch(text, bracket) if bracket >= 0 else None
        name, equals, listed = (text[:bracket] if span else text).partition("=")
        name = name.strip()
        listed = listed.strip() if equals else name
        try:
            if not name or not listed or (not span and text.endswith("]")):
                raise ValueError(f"expected name=file[first,last], got {excerpt(text)}")
            if listed not in numbers:
                numbers[listed] = len(files)
                files.append(FeatureFile.open(listed_path(listed, path, prefix)))
            file = files[numbers[listed]]
            first, last = (int(span[1]), int(span[2])) if span else (0, file.frames - 1)
            if not first <= last < file.frames:
                raise ValueError(f"frames {first} to {last} are not among the {file.frames} of {file.path}")
            if file.dim != files[0].dim:
                raise ValueError(f"{file.path} has frames of {file.dim} values, but {files[0].path} of {files[0].dim}")
        except (OSError, ValueError) as error:
            raise line_error(path, line, str(error)) from None
        keys.append(utterance_key(name))
        entries.append((numbers[listed], first, last - first + 1))
    if not entries:
        raise ValueError(f"{path}: lists no utterances")
    return Utterances(keys, files, *np.array(entries, np.int64).T)
