from collections.abc import Sequence
from enum import IntEnum
from typing import TypedDict

import numpy as np

MAX_LINE_BYTES: int
MAX_PADDING: int
MAX_FIELDS: int

class FaultKind(IntEnum):
    BAD_START = ...
    LATE_ID = ...
    LONG_LINE = ...
    NO_NAME = ...
    REPEATED_STREAM = ...
    BAD_NUMBER = ...
    OUT_OF_RANGE = ...
    TOO_MANY_VALUES = ...
    CUT_SHORT = ...
    BAD_INDEX = ...
    MISSING_STREAM = ...
    NO_LONGEST_STREAM = ...
    TOO_MUCH_PADDING = ...

class Ids(IntEnum):
    UNDECIDED = ...
    ABSENT = ...
    IGNORED = ...
    NUMBERS = ...
    WORDS = ...

class _Fault(TypedDict):
    kind: FaultKind
    line: int
    line_offset: int
    column: int
    stream: int

class Scanner:
    ids: Ids
    faults: list[_Fault]
    line: int
    def __init__(self, ids: Ids, with_words: bool, sizing_field: bytes, tolerance: int) -> None: ...
    def scan(self, file: int, offset: int, stop: int, line: int) -> None: ...

class Indexer(Scanner):
    def __init__(
        self, ids: Ids, with_words: bool, sizing_field: bytes, tolerance: int, chunk_bytes: int, with_keys: bool
    ) -> None: ...
    def results(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | bytes]: ...

class _Field(TypedDict):
    name: bytes
    line: int
    sequences: int
    sparse_samples: int
    largest_index: int
    widths: dict[int, int]

class Surveyor(Indexer):
    fields: list[_Field]
    sequences: int
    overflow_line: int
    is_renumbered: bool
    def __init__(self, ids: Ids, with_words: bool, sizing_field: bytes, chunk_bytes: int) -> None: ...

class Parser(Scanner):
    thorough: bool
    strict: bool
    count: int
    total_size: int
    padded_samples: int
    first_padded: _Fault
    def __init__(
        self,
        ids: Ids,
        with_words: bool,
        sizing_field: bytes,
        tolerance: int,
        streams: Sequence[tuple[bytes, int, bool]],
        dtype: np.dtype,
        sequences: int,
        lines: int,
        text_bytes: int,
    ) -> None: ...
    def results(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]]: ...
