"""Corpora made of others: several joined by key, and one cut into frames."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cntkpy._runtime.samples import Samples
from cntkpy.io.corpus import Corpus, DataError, DataWarning, Deserializer, ReadOptions, offsets_of
from cntkpy.io.streams import check_streams


def open_corpus(deserializers: Sequence[Deserializer], options: ReadOptions) -> Corpus:
    """The data of all the deserializers, in the order and chunks of the first."""
    if not deserializers:
        raise ValueError("a source needs at least one deserializer")
    for each in deserializers:
        if not isinstance(each, Deserializer):
            raise TypeError(f"expected a deserializer, such as CTFDeserializer(...), not {type(each).__name__}")
    text_keys = any(each.has_text_keys for each in deserializers)
    options = replace(options, joined=options.joined or len(deserializers) > 1, text_keys=text_keys)
    parts: list[Corpus] = []
    for each in deserializers:
        opened = each.open(options)
        parts += opened if isinstance(opened, list) else [opened]
    streams = [stream for part in parts for stream in part.streams]
    check_streams(streams)
    for number, stream in enumerate(streams):
        stream.m_id = number
    for part in parts:
        if options.frame_mode and not part.splits_into_frames and part.sizes.max() > 1:
            raise DataError(
                f"{part.name}: frame_mode needs sequences of one sample, but one has {part.sizes.max()} samples"
            )
    corpus = parts[0] if len(parts) == 1 else JoinedCorpus(parts, options.frame_mode)
    return FrameCorpus(corpus) if options.frame_mode and corpus.splits_into_frames else corpus


def _sample_of(keys: np.ndarray) -> str:
    return ", ".join(map(str, keys[:3].tolist())) + (", ..." if len(keys) > 3 else "")


class JoinedCorpus(Corpus):
    """The sequences of the first part whose keys all the other parts have too."""

    def __init__(self, parts: list[Corpus], frame_mode: bool) -> None:
        if parts[0].broadcasts:
            raise ValueError(f"{parts[0].name}: the first stream cannot be broadcast, for it sets the lengths")
        self._parts = parts
        self._members = self._match(parts)
        sizes = [part.sizes[members] for part, members in zip(parts, self._members, strict=True)]
        self.splits_into_frames = any(part.splits_into_frames for part in parts)
        self.may_drop = any(part.may_drop for part in parts)
        self.is_lazy = any(part.is_lazy for part in parts)
        for part, own in zip(parts, sizes, strict=True):
            wrong = np.flatnonzero(own != (1 if part.broadcasts else sizes[0]))
            if len(wrong) and (frame_mode or part.broadcasts):
                key = parts[0].keys()[self._members[0][wrong[0]]]
                needed = "1 to broadcast" if part.broadcasts else f"{sizes[0][wrong[0]]} as in {parts[0].name}"
                raise DataError(f"{part.name}: sequence {key} has {own[wrong[0]]} samples, not {needed}")
        sizing = [
            own for part, own in zip(parts, sizes, strict=True) if any(each.m_defines_mb_size for each in part.streams)
        ]
        super().__init__(
            " and ".join(part.name for part in parts),
            [stream for part in parts for stream in part.streams],
            np.max(sizing or sizes, axis=0),
            np.unique(self._members[0].searchsorted(parts[0].chunk_starts)),
        )
        self._chunks_in_parts: dict[int, list[np.ndarray]] = {}

    @staticmethod
    def _match(parts: list[Corpus]) -> list[np.ndarray]:
        """For each part, the sequences that it contributes."""
        keys = [np.asarray(part.keys()) for part in parts]
        common_type = np.uint64 if all(own.dtype.kind in "iu" for own in keys) else np.str_
        keys = [own.astype(common_type) for own in keys]
        members, present = [], np.ones(len(keys[0]), bool)
        for part, own in zip(parts, keys, strict=True):
            order = np.argsort(own, kind="stable")
            rising = own[order]
            reused = rising[1:][rising[1:] == rising[:-1]]
            if len(reused):
                raise DataError(f"{part.name}: a join needs distinct keys, but some are reused: {_sample_of(reused)}")
            members.append(order[np.minimum(rising.searchsorted(keys[0]), len(own) - 1)])
            present &= own[members[-1]] == keys[0]
        if not present.any():
            found = "; ".join(f"{part.name} has {_sample_of(own)}" for part, own in zip(parts, keys, strict=True))
            raise DataError(f"the deserializers have no key in common: {found}")
        members = [own[present] for own in members]
        dropped = [
            f"{len(own) - len(kept)} of {len(own)} from {part.name} (keys {_sample_of(np.delete(own, kept))})"
            for part, own, kept in zip(parts, keys, members, strict=True)
            if len(kept) < len(own)
        ]
        if dropped:
            message = f"dropped sequences whose keys another deserializer lacks: {'; '.join(dropped)}"
            warnings.warn(message, DataWarning, stacklevel=2)
        return members

    def keys(self) -> np.ndarray:
        return np.asarray(self._parts[0].keys())[self._members[0]]

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        streams: list[Samples] = []
        for part, members in zip(self._parts, self._members, strict=True):
            if part.broadcasts:
                lengths = streams[0].lengths
                assert lengths is not None
                repeated = part.read(np.repeat(members[sequences], lengths), None, position)
                streams += [Samples(each.rows, each.shape, lengths.copy()) for each in repeated]
            else:
                streams += part.read(members[sequences], spans, position)
        return streams

    def retain(self, chunks: np.ndarray) -> None:
        known, self._chunks_in_parts = self._chunks_in_parts, {}
        for chunk in chunks.tolist():
            start, stop = self.chunk_starts[chunk : chunk + 2]
            self._chunks_in_parts[chunk] = known.get(chunk) or [
                part.chunks_of(members[start:stop]) for part, members in zip(self._parts, self._members, strict=True)
            ]
        for number, part in enumerate(self._parts):
            part.retain(np.concatenate([chunks[:0], *(each[number] for each in self._chunks_in_parts.values())]))

    def anticipate(self, sequences: np.ndarray, position: int) -> None:
        for part, members in zip(self._parts, self._members, strict=True):
            if part.is_lazy and not part.broadcasts:
                part.anticipate(members[sequences], position)


class FrameCorpus(Corpus):
    """Each sample of another corpus as a sequence of its own, in the same chunks."""

    def __init__(self, whole: Corpus) -> None:
        self._whole = whole
        self._starts = offsets_of(whole.sizes)
        self.may_drop = whole.may_drop
        sizes = np.broadcast_to(np.uint32(1), self._starts[-1])
        super().__init__(whole.name, whole.streams, sizes, self._starts[whole.chunk_starts])

    def locate(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sequence that each frame is from, and its step there."""
        sequences = self._starts.searchsorted(frames, "right") - 1
        return sequences, frames - self._starts[sequences]

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        sequences, steps = self.locate(sequences)
        return self._whole.read(sequences, steps[:, None] + np.arange(2), position)

    def retain(self, chunks: np.ndarray) -> None:
        self._whole.retain(chunks)
