"""UCIFastReader: a delimited table, held in memory, with ranges of feature columns and a label column."""

import os
from collections.abc import Mapping

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.tables import Dialect, Labels, read_table
from cntkpy._formats.textfile import excerpt, line_error, read_names
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, Samples
from cntkpy.io.batcher import Batch
from cntkpy.io.configured import ConfiguredDeserializer, data_errors, one_hot, stream_of
from cntkpy.io.corpus import Corpus, ReadOptions
from cntkpy.io.epochs.base import label_list
from cntkpy.io.epochs.timed import TimedReader, shuffling_of

MAX_COLUMNS = 2**20


def _character(config: Config, key: str) -> str:
    value = config.get(key, "")
    character = str(value).replace("\\t", "\t")
    if len(character) > 1 or character.isalnum() or character in ('"', "\n", "\r"):
        raise value.error(f"expected one punctuation character, got {excerpt(character)}")
    return character.strip(" ")


def _label_type(block: Config) -> str:
    if not any(map(block.has_own, ("labelMappingFile", "labelDim", "labelType"))):
        return "regression"
    return block.get("labelType", "category").as_choice("category", "regression", "none")


class _Categories:
    """A label column, and the class of each of its rows."""

    def __init__(self, block: Config, path: str, lines: np.ndarray, column: Labels) -> None:
        self._path, self._lines = path, lines
        self._codes, self._found = column
        mapping = block["labelMappingFile"].as_path()
        if os.path.exists(mapping) or not block.get("allowMapCreation", False).as_bool():
            if not os.path.exists(mapping):
                raise block["labelMappingFile"].error(f"there is no {mapping}; allowMapCreation = true writes it")
            self.assign(list(read_names(mapping)), mapping)
        else:
            self.assign([label for label in self._found if label], "the label mapping")
            with open(mapping, "x", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(label + "\n" for label in self._found)
        self.dim = max(block.get("labelDim", 0).as_int(0, MAX_SPARSE_WIDTH), len(self.labels))

    def assign(self, labels: list[str], source: str) -> None:
        numbers = {label: number for number, label in enumerate(labels)}
        for code, label in enumerate(self._found):
            if label not in numbers:
                line = self._lines[np.argmax(self._codes == code)]
                raise line_error(self._path, line, f"the label {excerpt(label)} is not in {source}")
        self.labels = labels
        self.classes = np.array([numbers[label] for label in self._found], np.int32)[self._codes]


class _TableCorpus(Corpus):
    def __init__(self, config: Config, options: ReadOptions, chunk_rows: int) -> None:
        blocks = {
            name: block for name, block in config.blocks() if block.has_own("dim") and _label_type(block) != "none"
        }
        paths = {block["file"].as_path() for block in blocks.values()}
        if len(paths) != 1:
            raise config.error(f"UCIFastReader needs blocks with a dim that all read one file, not {sorted(paths)}")
        delimiter, point = _character(config, "customDelimiter"), _character(config, "customDecimalPoint") or "."
        if delimiter in (point, "."):
            raise config.error(f"customDelimiter cannot be {delimiter!r}, which is a decimal point")
        ranges, label_columns = {}, {}
        for name, block in blocks.items():
            start = block.get("start", 0).as_int(0, MAX_COLUMNS)
            if _label_type(block) == "category":
                block["dim"].as_int(1, 1)
                label_columns[name] = start
            else:
                ranges[name] = range(start, start + block["dim"].as_int(1, MAX_COLUMNS))
        path, dtype = paths.pop(), options.dtype or np.float32
        dialect = Dialect(delimiter or None, point)
        table = read_table(path, dialect, [*ranges.values()], [*label_columns.values()], dtype)
        self._numbers = dict(zip(ranges, table.numbers, strict=True))
        self.categories = {
            name: _Categories(blocks[name], path, table.lines, column)
            for name, column in zip(label_columns, table.labels, strict=True)
        }
        streams = [
            stream_of(name, block, options, len(ranges[name]) if name in ranges else self.categories[name].dim, False)
            for name, block in blocks.items()
        ]
        count = len(table.lines)
        super().__init__(path, streams, np.ones(count, np.int64), [*range(0, count, chunk_rows), count])

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        return [
            Samples(self._numbers[stream.name].take(sequences, axis=0), (stream.dim,), self.sizes[sequences])
            if stream.name in self._numbers
            else one_hot(stream, self.categories[stream.name].classes[sequences], self.sizes[sequences])
            for stream in self.streams
        ]


class UCIFastReader(TimedReader):
    def __init__(self, config: Config) -> None:
        # A window is a block of rows: the blocks are shuffled, and the rows within each.
        shuffling = shuffling_of(config)
        rows = shuffling.window if shuffling else 2**62
        table = ConfiguredDeserializer(lambda block, options: _TableCorpus(block, options, rows), config)
        super().__init__(config, [table], shuffling and shuffling._replace(window=1, in_samples=False))
        assert isinstance(self.corpus, _TableCorpus)
        self._categories = self.corpus.categories
        self.truncates = False

    def is_legacy_reader(self) -> bool:
        return True

    def _next(self) -> Batch | None:
        """Each worker keeps a slice of the whole minibatch."""
        batch = self.batcher.next(self._size)
        if batch is None or self._workers == 1:
            return batch
        count = len(batch[1])
        own = batch[1][count * self._rank // self._workers : count * (self._rank + 1) // self._workers]
        return self.corpus.read(own, None, 0), own, batch[2], None

    def get_label_mapping(self, section_name: str) -> dict[int, str]:
        if section_name not in self._categories:
            return super().get_label_mapping(section_name)
        return dict(enumerate(self._categories[section_name].labels))

    def set_label_mapping(self, section_name: str, label_mapping: Mapping[int, str]) -> None:
        if section_name not in self._categories:
            return super().set_label_mapping(section_name, label_mapping)
        categories = self._categories[section_name]
        with data_errors():
            categories.assign(label_list(label_mapping, categories.dim), "the new label mapping")
