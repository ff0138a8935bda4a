"""Deserializers for speech: HTK features, labels from master label files, and lattices."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.speech.features import Utterances, read_scp
from cntkpy._formats.speech.labels import Alignments, read_binary_mlf, read_mlf
from cntkpy._formats.speech.lattices import read_tocs
from cntkpy._formats.textfile import listed_path, numbered_lines, read_names
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, Samples, SparseRows
from cntkpy.io.chunks import Chunk, ChunkedCorpus, Column
from cntkpy.io.configured import ConfiguredDeserializer, data_errors, input_blocks, key_array, one_hot, stream_of
from cntkpy.io.corpus import Corpus, DataError, DataWarning, ReadOptions, offsets_of

CHUNK_FRAMES = 90_000
MAX_CONTEXT = 500

# `StreamDef` has always offered this default, and CNTK never applied it.
_UNSET_LENGTH = 65535


def _chunk_starts(lengths: np.ndarray) -> list[int]:
    """An utterance opens a chunk once the one before holds more than CHUNK_FRAMES."""
    offsets, starts = offsets_of(lengths), [0]
    while starts[-1] < len(lengths):
        starts.append(min(int(offsets.searchsorted(offsets[starts[-1]] + CHUNK_FRAMES, "right")), len(lengths)))
    return starts


def _runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`lengths` consecutive numbers from each of `firsts`."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(firsts - offsets[:-1], lengths)


def _listed_paths(path: str) -> list[str]:
    return [listed_path(text, path) for _, text in numbered_lines(path)]


def _context(config: Config, frame_dim: int) -> tuple[int, int]:
    dim, window = config["dim"].as_int(1), config.get("contextWindow", 1)
    sizes = [item.as_int(0, 2 * MAX_CONTEXT + 1) for item in window.as_array()]
    if len(sizes) != 2 and not (len(sizes) == 1 and sizes[0] % 2):
        raise window.error(f"expected an odd number of frames, or the frames before and after; got {window}")
    left, right = sizes if len(sizes) == 2 else [sizes[0] // 2] * 2
    if not left and not right and dim % (2 * frame_dim) == frame_dim:
        left = right = dim // frame_dim // 2
    elif dim != frame_dim:
        raise config["dim"].error(
            f"is {dim}, but the frames in {config['scpFile']} have {frame_dim} values; with a context the two must"
            " agree, and without one it may be an odd multiple"
        )
    if max(left, right) > MAX_CONTEXT:
        raise window.error(f"reaches further than the limit of {MAX_CONTEXT} frames")
    return left, right


def _usable(path: str, utterances: Utterances, longest: int) -> Utterances:
    counts = Counter(utterances.keys)
    repeated = np.array([counts[key] > 1 for key in utterances.keys])
    long = (utterances.lengths > longest) & (longest != _UNSET_LENGTH)
    for dropped, cause in (repeated, "their keys are repeated"), (long, f"they are over {longest} frames long"):
        if dropped.any():
            message = f"{path}: dropped {dropped.sum()} utterances, such as {utterances.keys[dropped.argmax()]!r}"
            warnings.warn(f"{message}: {cause}", DataWarning, stacklevel=2)
    return utterances.select(np.flatnonzero(~(repeated | long)))


class FeatureCorpus(ChunkedCorpus):
    """Chunks hold each utterance with its edge frames repeated, so that a frame in its context is one run of memory."""

    splits_into_frames = True

    def __init__(self, name: str, config: Config, options: ReadOptions) -> None:
        path = config["scpFile"].as_path()
        utterances = read_scp(path, config.get("prefixPathInSCP", "").as_path())
        self._left, right = _context(config, utterances.dim)
        self._margin = self._left + right
        self._utterances = _usable(path, utterances, config.get("maxSequenceLength", _UNSET_LENGTH).as_int(1))
        self.broadcasts = config.get("expandToUtterance", False).as_bool()
        if self.broadcasts and not options.joined:
            raise config.error("a stream that is broadcast must follow one that sets the lengths")
        lengths = self._utterances.lengths
        stream = stream_of(name, config, options, utterances.dim * (self._margin + 1), False)
        stored = stream_of(name, config, options, utterances.dim, False)
        super().__init__(path, [stream], lengths, _chunk_starts(lengths), options, stored=[stored])

    def keys(self) -> np.ndarray:
        return key_array(self.name, self._utterances.keys)

    def load(self, chunk: int) -> Chunk:
        chosen = np.arange(*self.chunk_starts[chunk : chunk + 2])
        with data_errors():
            frames, lengths = self._utterances.read(chosen), self.sizes[chosen]
        if self._margin:
            offsets, copies = offsets_of(lengths), np.ones(len(frames), np.int64)
            copies[offsets[:-1]] += self._left
            copies[offsets[1:] - 1] += self._margin - self._left
            frames = frames.take(np.repeat(np.arange(len(frames)), copies), axis=0)
        with np.errstate(invalid="ignore"):
            frames = frames.astype(self.streams[0].dtype, copy=False)
        return Chunk([Column(frames, offsets_of(lengths + self._margin))])

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        margin, width = self._margin, self.streams[0].dim
        if not margin:
            return super().read(sequences, spans, position)
        if spans is not None:
            spans = np.minimum(spans, 2**62)
            spans[:, 1] += margin
        (padded,) = super().read(sequences, spans, position)
        assert isinstance(padded.rows, np.ndarray) and padded.lengths is not None
        frames, lengths = padded.rows, padded.lengths - margin
        if len(frames) == len(sequences) * (margin + 1):
            return [Samples(frames.reshape(-1, width), (width,), lengths)]
        windows = np.ndarray((len(frames) - margin, width), frames.dtype, frames, strides=frames.strides)
        return [Samples(windows[_runs(offsets_of(padded.lengths)[:-1], lengths)], (width,), lengths)]


class LabelCorpus(Corpus):
    """The segments of all utterances stay in memory, and become one-hot frames only in a minibatch."""

    splits_into_frames = True

    def __init__(
        self, name: str, config: Config, options: ReadOptions, binary: bool = False, sparse: bool = True
    ) -> None:
        if not options.joined:
            raise config.error("labels must follow the features that they belong to")
        self._marks_segments = config.get("phoneBoundaries", False).as_bool()
        if self._marks_segments and options.frame_mode:
            raise config.error("phoneBoundaries and frame mode exclude each other")
        dim = (config.find("labelDim") or config["dim"]).as_int(1, MAX_SPARSE_WIDTH)
        if "mlfFileList" in config:
            paths = _listed_paths(config["mlfFileList"].as_path())
        elif isinstance(config["mlfFile"].as_object(), list):
            paths = [item.as_path() for item in config["mlfFile"].as_array()]
        else:
            paths = [config["mlfFile"].as_path()]
        if not paths:
            raise config.error("there are no label files")
        state_list = config.get("labelMappingFile", "").as_path()
        states = read_names(state_list) if state_list else None
        parts = [read_binary_mlf(path, dim) if binary else read_mlf(path, states, dim) for path in paths]
        alignments = Alignments.join(parts)
        self._keys, self._states = alignments.keys, alignments.states
        self._segment_starts = offsets_of(alignments.durations)
        self._starts = self._segment_starts[alignments.offsets]
        lengths = np.diff(self._starts)
        stream = stream_of(name, config, options, dim, sparse or self._marks_segments)
        super().__init__(", ".join(paths), [stream], lengths, _chunk_starts(lengths))

    def keys(self) -> np.ndarray:
        return key_array(self.name, self._keys)

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        frames, lengths = self._starts[sequences], self.sizes[sequences]
        if spans is not None:
            skipped = np.minimum(spans[:, 0], lengths)
            frames, lengths = frames + skipped, np.minimum(spans[:, 1], lengths) - skipped
        if (lengths != 1).any():
            frames = _runs(frames, lengths)
        segments = self._segment_starts.searchsorted(frames, "right") - 1
        samples = one_hot(self.streams[0], self._states[segments], lengths)
        if self._marks_segments and isinstance(samples.rows, SparseRows):
            samples.rows.data[self._segment_starts[segments] == frames] = 2
        return [samples]


class LatticeCorpus(Corpus):
    """Each lattice's bytes as float32 samples, padded with zeros, for the lattice loss to decode."""

    def __init__(self, name: str, config: Config, options: ReadOptions) -> None:
        if options.dtype not in (None, np.float32):
            raise config.error("lattices travel as float32 bit patterns, so the precision must be float")
        path = config["latticeIndexFile"].as_path()
        entries = read_tocs(_listed_paths(path))
        self._keys, self._entries = list(entries), list(entries.values())
        sizes = np.array([(entry.stop - entry.start + 3) // 4 for entry in self._entries], np.int64)
        super().__init__(path, [stream_of(name, config, options, 1, False)], sizes, np.arange(len(sizes) + 1))

    def keys(self) -> np.ndarray:
        return key_array(self.name, self._keys)

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        if spans is not None:
            raise DataError(f"{self.name}: a lattice cannot be truncated")
        lengths = self.sizes[sequences]
        rows = np.zeros((lengths.sum(), 1), np.float32)
        with data_errors():
            for sequence, start in zip(sequences.tolist(), (4 * offsets_of(lengths)).tolist(), strict=False):
                data = self._entries[sequence].read()
                rows.data.cast("B")[start : start + len(data)] = data
        return [Samples(rows, (1,), lengths)]


def open_features(config: Config, options: ReadOptions) -> list[Corpus]:
    blocks = input_blocks(config)
    options = replace(options, joined=options.joined or len(blocks) > 1)
    return [FeatureCorpus(name, block, options) for name, block in blocks.items()]


def open_labels(config: Config, options: ReadOptions) -> list[Corpus]:
    return [LabelCorpus(name, block, options) for name, block in input_blocks(config).items()]


def open_binary_labels(config: Config, options: ReadOptions) -> list[Corpus]:
    return [LabelCorpus(name, block, options, binary=True) for name, block in input_blocks(config).items()]


def open_lattices(config: Config, options: ReadOptions) -> list[Corpus]:
    return [LatticeCorpus(name, block, options) for name, block in input_blocks(config).items()]


def _inputs(owner: object, streams: Mapping[str, Any], needs: Mapping[str, str], **entries: Any) -> dict[str, Any]:
    """Each stream's config block. `needs` maps the entries that a definition must have to their config keys."""
    inputs, kind = {}, type(owner).__name__
    if not streams:
        raise ValueError(f"{kind} needs a stream")
    for name, definition in streams.items():
        if definition.get("stream_alias") is not None:
            raise ValueError(f"{kind}: stream {name!r} cannot have a field, for these files name none")
        inputs[name] = entries | {"definesMBSize": bool(definition.get("defines_mb_size"))}
        for entry, key in needs.items():
            if entry not in definition:
                raise ValueError(f"{kind}: stream {name!r} needs {'shape' if entry == 'dim' else entry}=")
            given = definition[entry]
            if isinstance(given, tuple | list):
                given = prod(given) if entry == "dim" else list(given)
            inputs[name][key] = given
    return inputs


class HTKFeatureDeserializer(ConfiguredDeserializer):
    """Reads HTK feature files through an scp list. Each stream has `scp`, `shape`, and perhaps `context`.

    `shape` is the size of one frame, or without `context` an odd multiple of it, for a symmetric window.

    >>> features = C.io.StreamDef(shape=33, context=(5, 5), scp="train.scp")
    >>> deserializer = C.io.HTKFeatureDeserializer(C.io.StreamDefs(features=features))
    """

    def __init__(self, streams: Mapping[str, Any]) -> None:
        super().__init__(open_features, has_text_keys=True)
        self.update(type="HTKFeatureDeserializer", input=_inputs(self, streams, {"dim": "dim", "scp": "scpFile"}))
        for name, definition in streams.items():
            self["input"][name].update(
                contextWindow=definition.get("context"),
                expandToUtterance=bool(definition.get("broadcast")),
                maxSequenceLength=definition.get("max_sequence_length"),
            )


class HTKMLFDeserializer(ConfiguredDeserializer):
    """Reads a sparse one-hot label for each frame from master label files. Each stream has `mlf` and `shape`.

    `label_mapping_file` lists the states in class order; if it is empty or None, the fourth column is the class.
    With `phoneBoundaries`, the first frame of each segment has the value 2.

    >>> labels = C.io.StreamDef(shape=132, mlf="train.mlf")
    >>> deserializer = C.io.HTKMLFDeserializer("state.list", C.io.StreamDefs(labels=labels))
    """

    def __init__(
        self,
        label_mapping_file: str | os.PathLike[str] | None,
        streams: Mapping[str, Any],
        phoneBoundaries: bool = False,
    ) -> None:
        super().__init__(open_labels, has_text_keys=True)
        inputs = _inputs(self, streams, {"dim": "dim", "mlf": "mlfFile"}, labelMappingFile=label_mapping_file)
        self.update(type="HTKMLFDeserializer", input=inputs, phoneBoundaries=bool(phoneBoundaries))


class HTKMLFBinaryDeserializer(ConfiguredDeserializer):
    """Like `HTKMLFDeserializer`, for labels in CNTK's binary form, which holds class numbers.

    >>> deserializer = C.io.HTKMLFBinaryDeserializer(C.io.StreamDefs(labels=C.io.StreamDef(shape=132, mlf="train.bin")))
    """

    def __init__(self, streams: Mapping[str, Any]) -> None:
        super().__init__(open_binary_labels, has_text_keys=True)
        self.update(type="HTKMLFBinaryDeserializer", input=_inputs(self, streams, {"dim": "dim", "mlf": "mlfFile"}))


class LatticeDeserializer(ConfiguredDeserializer):
    """Reads each utterance's lattice as raw bytes, four to a sample. The index file lists tables of contents.

    >>> deserializer = C.io.LatticeDeserializer("lattices.index", C.io.StreamDefs(lattice=C.io.StreamDef()))
    """

    def __init__(self, lattice_index_file: str | os.PathLike[str], streams: Mapping[str, Any]) -> None:
        super().__init__(open_lattices, has_text_keys=True)
        self.update(type="LatticeDeserializer", input=_inputs(self, streams, {}, latticeIndexFile=lattice_index_file))
