"""CNTK's text format (CTF)."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cntkpy._core.ctf_scan import FaultKind, Ids, Indexer, Parser
from cntkpy._runtime.samples import SparseRows
from cntkpy.io.chunks import Chunk, ChunkedCorpus
from cntkpy.io.columns import Column, summed_duplicates
from cntkpy.io.configured import key_array
from cntkpy.io.corpus import (
    DEFAULT_CHUNK_BYTES,
    UNLIMITED,
    DataError,
    Deserializer,
    ErrorBudget,
    ReadOptions,
    whole_number,
)
from cntkpy.io.ctf_faults import FaultWording
from cntkpy.io.files import DataFile
from cntkpy.io.streams import StreamConfiguration, StreamInformation, check_streams, named_definitions


def check_field(field: str) -> None:
    if not re.fullmatch(r"[^#|\x00- ][^|\x00- ]*", field):
        raise ValueError(f"{field!r} cannot name a field: it has a blank or a bar, or starts with '#'")


class CTFDeserializer(Deserializer):
    """Reads a file in CNTK's text format: lines such as ``7 |word 12:1 |weight 0.5``.

    Each stream needs a `shape`; its `field` defaults to its name. Before use, these entries can be set:
    "chunkSizeInBytes", "skipSequenceIds", "maxErrors" and "keepDataInMemory".

    >>> deserializer = C.io.CTFDeserializer("train.ctf", C.io.StreamDefs(x=C.io.StreamDef("features", shape=784)))
    >>> deserializer["chunkSizeInBytes"] = 1 << 20
    """

    def __init__(self, filename: str | os.PathLike[str], streams: dict[str, Any] | Iterable[StreamConfiguration]):
        super().__init__(file=os.fspath(filename))
        self.definitions = named_definitions(streams)
        self.fields = [each.get("stream_alias") or name for name, each in self.definitions.items()]
        for field in self.fields:
            check_field(field)
        if len(set(self.fields)) < len(self.fields):
            raise ValueError(f"two streams cannot share a field: {self.fields}")
        check_streams(self.stream_infos(np.dtype(np.float32)))

    def stream_infos(self, dtype: np.dtype) -> list[StreamInformation]:
        """Its streams, when their values are read as `dtype`."""
        return [
            StreamInformation(
                name,
                number,
                "sparse" if each.get("is_sparse") else "dense",
                dtype,
                each.get("dim"),
                bool(each.get("defines_mb_size")),
            )
            for number, (name, each) in enumerate(self.definitions.items())
        ]

    def open(self, options: ReadOptions) -> TextCorpus:
        return TextCorpus(self, options)


def data_start(file: DataFile) -> tuple[int, int]:
    """The offset and line number after the byte-order mark and white space that open a file."""
    head = file.read(0, min(file.size, 4096)).tobytes()
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{file.name}: the file is UTF-16; save it as UTF-8")
    skipped = len(head) - len(head.removeprefix(codecs.BOM_UTF8).lstrip())
    return skipped, head.count(b"\n", 0, skipped) + 1


class TextCorpus(ChunkedCorpus):
    """Opening scans the lines for sequences and chunks; values are parsed when their chunk is loaded."""

    def __init__(self, deserializer: CTFDeserializer, options: ReadOptions) -> None:
        self._dtype = options.dtype or np.dtype(np.float32)
        streams = deserializer.stream_infos(self._dtype)
        fields = [field.encode() for field in deserializer.fields]
        self._fields = [(field, each.dim, each.is_sparse) for field, each in zip(fields, streams, strict=True)]
        sizing = b"".join(field for field, each in zip(fields, streams, strict=True) if each.m_defines_mb_size)
        errors = ErrorBudget(deserializer["maxErrors"]) if "maxErrors" in deserializer else options.errors
        chunk_bytes = whole_number("chunkSizeInBytes", deserializer.get("chunkSizeInBytes", DEFAULT_CHUNK_BYTES), 1)
        self._file = file = DataFile(deserializer["file"])
        self._wording = FaultWording(file, streams, deserializer.fields)
        self._rules = options.text_keys, sizing, errors.allowed

        ids = Ids.IGNORED if deserializer.get("skipSequenceIds") else Ids.UNDECIDED
        indexer = Indexer(ids, *self._rules, min(chunk_bytes, UNLIMITED), options.joined)
        start, line = data_start(file)
        indexer.scan(file.descriptor, start, file.size, line)
        for fault in indexer.faults:
            # Skipping a line would not settle either.
            if fault["kind"] in (FaultKind.LATE_ID, FaultKind.LONG_LINE):
                raise DataError(self._wording.describe(fault))
        errors.spend([self._wording.describe(fault) for fault in indexer.faults])
        chunks, sizes, self._keys = indexer.results()
        if sizing and len(sizes) == 0 and indexer.ids != Ids.UNDECIDED:
            raise DataError(self._wording.never_found(sizing.decode(), start))
        self._ids = indexer.ids
        self._chunks = np.vstack([chunks, [len(sizes), file.size, indexer.line]])
        keep_all = bool(deserializer.get("keepDataInMemory"))
        super().__init__(file.name, streams, sizes, self._chunks[:, 0], options, errors=errors, keep_all=keep_all)

    def keys(self) -> np.ndarray:
        if isinstance(self._keys, bytes):
            return key_array(self.name, self._keys.decode(errors="surrogateescape").split("\n")[:-1])
        return self._keys

    def load(self, chunk: int) -> Chunk:
        (first, start, line), (last, stop, end_line) = self._chunks[chunk : chunk + 2].tolist()
        self._file.check_unchanged()
        parser = Parser(self._ids, *self._rules, self._fields, self._dtype, last - first, end_line - line, stop - start)
        parser.scan(self._file.descriptor, start, stop, line)
        faults = [self._wording.describe(fault) for fault in parser.faults]
        if len(faults) > self.errors.allowed:
            return Chunk([], faults)
        if (parser.count, parser.total_size) != (last - first, self.sizes[first:last].sum()):
            raise self._file.changed()
        note = self._wording.padding(parser.first_padded) if parser.padded_samples else ""
        return Chunk(parsed_columns(parser, self.streams, bool(faults)), faults, note)


def parsed_columns(parser: Parser, streams: list[StreamInformation], has_gaps: bool) -> list[Column]:
    """`has_gaps` says that faults may have left some sequences without samples."""
    columns = []
    for stream, (starts, indptr, indices, values, unsorted) in zip(streams, parser.results(), strict=True):
        rows: np.ndarray | SparseRows
        if stream.is_sparse:
            rows = SparseRows(indptr, indices, values, stream.dim)
            rows = summed_duplicates(rows) if unsorted else rows
        else:
            rows = values.reshape(-1, stream.dim)
        columns.append(Column(rows, None if starts[-1] == parser.count and not has_gaps else starts))
    return columns


def _sample_text(sample: Any) -> str:
    if isinstance(sample, Mapping):
        return " ".join(f"{index!s}:{sample[index]!s}" for index in sorted(sample))
    values = np.ravel(sample)
    if values.dtype.kind not in "fiub":
        raise ValueError(f"a sample must be numbers, or a dictionary from indices to numbers, not {sample!r}")
    return " ".join(map(str, values.astype(np.uint8) if values.dtype == bool else values))


def sequence_to_cntk_text_format(seq_idx: int, alias_tensor_map: Mapping[str, Any]) -> str:
    """The lines of one sequence, without the last line feed.

    Each field has a list of samples: arrays if it is dense, dictionaries from index to value if it is sparse.

    >>> C.io.sequence_to_cntk_text_format(7, {"x": [[1, 2], [3, 4]], "y": [{5: 1}]}).splitlines()
    ['7\\t|x 1 2 |y 5:1', '7\\t|x 3 4']
    """
    steps: dict[int, list[str]] = {}
    for field in sorted(alias_tensor_map):
        samples = alias_tensor_map[field]
        if len(samples) and not isinstance(samples[0], Mapping):
            samples = np.asarray(samples)
        for step, sample in enumerate(samples):
            steps.setdefault(step, []).append(f"|{field} {_sample_text(sample)}")
    return "\n".join(f"{int(seq_idx)}\t{' '.join(fields)}" for fields in steps.values())
