"""Lattice archives: their tables of contents, unit lists and both versions of the binary lattice."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cntkpy._formats.textfile import excerpt, line_error, listed_path, numbered_lines

MAX_EDGE_UNITS = 256

_HEADER = struct.Struct("<4siIIffdII")
_ENTRY = re.compile(r"([^=]+)=(.*)\[\s*([0-9]{1,18})\s*\]")
_EDGE_TYPES = {
    1: np.dtype([("bits", "<u8"), ("acoustic", "<f4"), ("language", "<f4")]),
    2: np.dtype([("bits", "<u8")]),
}
_TAGS = {1: (b"NODE", b"EDGE", b"ALIG"), 2: (b"NODS", b"EDGS", b"ALNS")}


@dataclass(frozen=True)
class Lattice:
    """A graph of word hypotheses over one utterance.

    Attributes:
        node_frames: The frame at which each node lies.
        starts, ends: Each edge's nodes.
        acoustic_scores, language_scores: Each edge's log scores.
        offsets: Edge e is aligned to the entries from ``offsets[e]`` to ``offsets[e + 1]`` of the next two.
        units, durations: A unit, and the frames that it lasts.
    """

    key: str
    num_frames: int
    frame_duration: float
    language_weight: float
    word_penalty: float
    node_frames: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    acoustic_scores: np.ndarray
    language_scores: np.ndarray
    offsets: np.ndarray
    units: np.ndarray
    durations: np.ndarray


def _require(holds: np.ndarray | bool, fault: str) -> None:
    if not np.all(holds):
        raise ValueError(fault)


def _bits(words: np.ndarray, low: int, count: int) -> np.ndarray:
    return ((words >> low) & (2**count - 1)).astype(np.int64)


def _arrays(data: bytes, version: int) -> list[np.ndarray]:
    arrays, position = [], _HEADER.size
    elements: list[np.dtype] = [np.dtype("<u2"), _EDGE_TYPES[version], np.dtype("<u4")]
    for tag, element in zip(_TAGS[version], elements, strict=True):
        count = int.from_bytes(data[position + 4 : position + 8], "little")
        end = position + 8 + count * element.itemsize
        _require(
            data[position : position + 4] == tag and end <= len(data), f"its {tag.decode()} part is cut or missing"
        )
        arrays.append(np.frombuffer(data, element, count, position + 8))
        position = end
    _require(data[position : position + 4] == b"END ", "its END mark is missing")
    return arrays


def parse_lattice(data: bytes, key: str = "") -> Lattice:
    """The lattice that `data` opens with. Its units are numbered as in its archive."""
    _require(len(data) >= _HEADER.size and data[:4] == b"LAT ", "no lattice starts there")
    _, version, node_count, edge_count, weight, penalty, period, frames, flags = _HEADER.unpack_from(data)
    _require(version in _TAGS, f"version {version} is not 1 or 2")
    nodes, edges, tokens = _arrays(data, version)
    nodes = nodes.astype(np.int64)
    _require((len(nodes), len(edges)) == (node_count, edge_count), "its header disagrees with its nodes and edges")
    _require(node_count > 0 and nodes[-1] == frames == nodes.max(), f"its last node is not at its end, frame {frames}")
    starts, ends, firsts = _bits(edges["bits"], 0, 19), _bits(edges["bits"], 20, 19), _bits(edges["bits"], 40, 24)
    _require((starts < ends) & (ends < node_count), "an edge does not lead to a later node")
    _require(firsts <= len(tokens), "an edge points outside the alignments")

    if version == 1:
        stops = np.append(firsts, len(tokens))[1:]
        acoustic, language = edges["acoustic"].copy(), edges["language"].copy()
        implied = np.zeros(edge_count, bool)
    else:
        # Edges share runs of tokens. Each run ends in a token with the top bit set and has its scores before it.
        lasts = np.append(np.flatnonzero(tokens >> 31), len(tokens))
        stops = np.where(firsts < len(tokens), lasts[np.searchsorted(lasts, firsts)] + 1, firsts)
        _require((stops <= len(tokens)) & (firsts > flags >> 31), "an alignment lacks its end or its scores")
        language = tokens.view("<f4")[firsts - 1]
        acoustic = tokens.view("<f4")[firsts - 2] if flags >> 31 else np.zeros(edge_count, np.float32)
        implied = _bits(edges["bits"], 39, 1) > 0
    counts = stops - firsts
    _require((counts >= 0) & (counts <= MAX_EDGE_UNITS), f"an edge has fewer than 0 or over {MAX_EDGE_UNITS} units")

    offsets = np.concatenate([[0], np.cumsum(counts)])
    chosen = tokens[np.arange(offsets[-1]) + np.repeat(firsts - offsets[:-1], counts)]
    units, durations = _bits(chosen, 0, 19), _bits(chosen, 19, 11)
    spare = nodes[ends] - nodes[starts] - np.diff(np.concatenate([[0], np.cumsum(durations)])[offsets])
    _require(spare >= 0, "an alignment is longer than its edge")
    units = np.insert(units, offsets[1:][implied], flags & (2**31 - 1))
    durations = np.insert(durations, offsets[1:][implied], spare[implied])
    offsets[1:] += np.cumsum(implied)
    return Lattice(
        key, frames, period, weight, penalty, nodes, starts, ends, acoustic, language, offsets, units, durations
    )


class Entry(NamedTuple):
    """Where one lattice's bytes lie. They reach to the next listed lattice, or to the archive's end."""

    archive: str
    start: int
    stop: int

    def read(self) -> bytes:
        with open(self.archive, "rb") as file:
            file.seek(self.start)
            data = file.read(self.stop - self.start)
        _require(len(data) == self.stop - self.start, f"{self.archive} has been cut short since it was opened")
        return data


def read_tocs(paths: Iterable[str], prefix: str = "") -> dict[str, Entry]:
    """Lines of ``key=archive[offset]``, where an empty archive is that of the line before."""
    places: dict[str, tuple[str, int]] = {}
    sizes: dict[str, int] = {}
    for path in paths:
        archive = ""
        for line, text in numbered_lines(path):
            try:
                match = _ENTRY.fullmatch(text)
                if not match or not (archive or match[2].strip()):
                    raise ValueError(f"expected key=archive[offset], got {excerpt(text)}")
                key, listed, offset = match[1].strip(), match[2].strip(), int(match[3])
                archive = listed_path(listed, path, prefix) if listed else archive
                if archive not in sizes:
                    sizes[archive] = os.path.getsize(archive)
                if offset >= sizes[archive]:
                    raise ValueError(f"offset {offset} is outside the {sizes[archive]} bytes of {archive}")
                if key in places:
                    raise ValueError(f"{excerpt(key)} is listed twice")
            except (OSError, ValueError) as error:
                raise line_error(path, line, str(error)) from None
            places[key] = (archive, offset)
    starts = defaultdict[str, set[int]](set)
    for archive, offset in places.values():
        starts[archive].add(offset)
    stops = {archive: dict(pairwise([*sorted(offsets), sizes[archive]])) for archive, offsets in starts.items()}
    return {key: Entry(archive, start, stops[archive][start]) for key, (archive, start) in places.items()}


def read_units(path: str, units: Mapping[str, int]) -> np.ndarray:
    """The model's number for each of the archive's units, and last for `sp`, which an archive need not list."""
    numbers = []
    for line, text in numbered_lines(path):
        names = text.split()
        if len(names) > 2 or any(name not in units for name in names):
            raise line_error(path, line, f"{excerpt(text)} is not a unit of the model, or a pair of them")
        if units[names[0]] != units[names[-1]]:
            raise line_error(path, line, f"the model does not tie the units {excerpt(text)}")
        if len(names) == 1:
            numbers.append(units[text])
    _require("sp" in units, f"{path}: lattices need a model with the unit 'sp'")
    return np.array([*numbers, units["sp"]])


class LatticeArchives:
    """Lattices by key, with their units numbered as in the model's `units`."""

    def __init__(self, entries: dict[str, Entry], units: Mapping[str, int]) -> None:
        self.entries = entries
        self._numbers = {path: read_units(path + ".symlist", units) for path in {e.archive for e in entries.values()}}

    def __getitem__(self, key: str) -> Lattice:
        entry = self.entries[key]
        numbers = self._numbers[entry.archive]
        try:
            lattice = parse_lattice(entry.read(), key)
            _require(lattice.units < len(numbers), "it uses a unit that the archive's symlist lacks")
        except ValueError as error:
            raise ValueError(f"{entry.archive}, byte {entry.start}: lattice {excerpt(key)}: {error}") from None
        return replace(lattice, units=numbers[lattice.units])
