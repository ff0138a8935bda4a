"""Master label files, as text and in CNTK's binary form: for each utterance, runs of frames in one state."""

import codecs
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cntkpy._core.label_scan import LabelScanner
from cntkpy._formats.speech.features import utterance_key
from cntkpy._formats.textfile import excerpt, line_error

MAX_LINE_BYTES = 2**20
MAX_UTTERANCE_FRAMES = 2**22

_BLOCK_BYTES = 2**24


@dataclass
class Alignments:
    """Utterance u is the segments from ``offsets[u]`` to ``offsets[u + 1]``, each `durations` frames in `states`."""

    keys: list[str]
    offsets: np.ndarray
    states: np.ndarray
    durations: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Alignments]) -> Alignments:
        """The utterances of all parts, less those without frames."""
        counts = np.concatenate([np.diff(part.offsets) for part in parts])
        keys = [key for part in parts for key in part.keys]
        return cls(
            [key for key, count in zip(keys, counts.tolist(), strict=True) if count],
            np.concatenate([[0], np.cumsum(counts[counts > 0])]),
            np.concatenate([part.states for part in parts]),
            np.concatenate([part.durations for part in parts]),
        )


def _blocks(path: str) -> Iterator[bytes]:
    """The file in pieces of whole lines, each ended."""
    with open(path, "rb") as file:
        rest = file.read(4).removeprefix(codecs.BOM_UTF8)
        if b"\0" in rest:
            raise ValueError(f"{path}: holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8")
        while block := file.read(_BLOCK_BYTES):
            block = rest + block
            end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)
            yield block[:end]
            rest = block[end:]
            if len(rest) > MAX_LINE_BYTES:
                raise ValueError(f"{path}: has a line longer than the limit of {MAX_LINE_BYTES:,} bytes")
        yield rest + b"\n"


def read_mlf(path: str, states: Mapping[str, int] | None, dim: int) -> Alignments:
    """Without a list of `states`, the fourth column is the class."""
    table = {name.encode(errors="surrogateescape"): number for name, number in (states or {}).items()}
    scanner = LabelScanner(table, dim, MAX_UTTERANCE_FRAMES)
    for block in _blocks(path):
        if fault := scanner.scan(block):
            cause, text = fault
            raise line_error(path, scanner.line, f"{cause}: {excerpt(text.decode(errors='replace'))}")
    names, offsets, classes, durations = scanner.results()
    if len(names) == len(offsets):
        raise ValueError(f"{path}: looks cut short: no line with a dot ends the last utterance")
    keys = [utterance_key(name.decode(errors="surrogateescape").removeprefix("*/")) for name in names]
    return Alignments(keys, offsets, classes, durations)


def read_binary_mlf(path: str, dim: int) -> Alignments:
    """``MLF``, a 16-bit version, and for each utterance its key, frame count and (state, frames) pairs."""
    data = Path(path).read_bytes()
    if data[:5] not in (b"MLF\1\0", b"MLF\2\0"):
        raise ValueError(f"{path}: is no binary MLF file of version 1 or 2")
    keys, frame_counts, pieces, position = [], [], [], 5
    try:
        while position < len(data):
            if data[3] == 1:
                key, position = str(*struct.unpack_from("<I", data, position)), position + 4
            else:
                start = position + 2
                position = start + struct.unpack_from("<H", data, position)[0]
                key = data[start:position].decode(errors="surrogateescape")
            frames, count = struct.unpack_from("<IH", data, position)
            pieces.append(struct.unpack_from(f"{4 * count}s", data, position + 6)[0])
            keys.append(key)
            frame_counts.append(frames)
            position += 6 + 4 * count
    except struct.error:
        raise ValueError(f"{path}: is cut short or damaged in utterance {len(keys) + 1}") from None
    states, durations = np.frombuffer(b"".join(pieces), "<u2").reshape(-1, 2).T.astype(np.int32)
    offsets = np.cumsum([0] + [len(piece) // 4 for piece in pieces])
    lengths = np.diff(np.concatenate([[0], np.cumsum(durations, dtype=np.int64)])[offsets])
    for index in np.flatnonzero((lengths != frame_counts) | (lengths > MAX_UTTERANCE_FRAMES))[:1]:
        raise ValueError(
            f"{path}: utterance {excerpt(keys[index])} is damaged: it claims {frame_counts[index]} frames and its"
            f" segments hold {lengths[index]}; the limit is {MAX_UTTERANCE_FRAMES:,}"
        )
    for segment in np.flatnonzero(states >= dim)[:1]:
        key = keys[np.searchsorted(offsets, segment, "right") - 1]
        raise ValueError(f"{path}: utterance {excerpt(key)} has class {states[segment]}, outside the dimension {dim}")
    kept = durations > 0
    return Alignments(keys, np.concatenate([[0], np.cumsum(kept)])[offsets], states[kept], durations[kept])
