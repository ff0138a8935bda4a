"""The write action: the values of nodes as text, or as HTK feature files."""

import re
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from cntkpy._formats.atomic import replacing
from cntkpy._formats.config import Config
from cntkpy._formats.textfile import native_path, numbered_lines, read_names
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.function import combine, variables_in
from cntkpy._graph.variables import Variable
from cntkpy.cli.actions.command import ModelAction, node_named, path_for
from cntkpy.cli.actions.log import Log
from cntkpy.cli.actions.parallel import Workers
from cntkpy.cli.actions.reading import EpochSource, reader_block
from cntkpy.cli.actions.values import epoch_size, inner_block
from cntkpy.config import Network

_FRAGMENTS = {
    "prologue": "",
    "epilogue": "",
    "sequenceSeparator": "",
    "sequencePrologue": "",
    "sequenceEpilogue": "\n",
    "elementSeparator": " ",
    "sampleSeparator": "\n",
}
_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t", "\\s": " "}
_HTK_USER_KIND = 9


class Format:
    """The format block."""

    def __init__(self, block: Config) -> None:
        self._kind = block["type"].as_choice("real", "category", "sparse") if block.has_own("type") else "real"
        self._by_sample = block.get("transpose", True).as_bool()
        self._fragments = {
            key: re.sub(r"\\[nrts]", lambda match: _ESCAPES[match[0]], str(block.get(key, default)))
            for key, default in _FRAGMENTS.items()
        }
        precision = block.get("precisionFormat", "")
        if not re.fullmatch(r"[-+ #0]{0,5}[0-9]{0,2}(\.[0-9]{0,2})?", str(precision)):
            raise precision.error("expected what stands between % and f in C, such as .3 or 8.2")
        self._precision, self._mapping = str(precision), block.get("labelMappingFile", "")

    def printer(self, node: Variable) -> Printer:
        path = self._mapping.as_path() if self._kind != "real" else ""
        labels = list(read_names(path)) if path else []
        if labels and self._kind == "category" and len(labels) not in (prod(node.shape), prod(node.shape[-1:])):
            raise self._mapping.error(f"{path} has {len(labels)} labels, but {node.name} {prod(node.shape)} values")
        return Printer(node, self._kind, self._by_sample, self._fragments, self._precision, labels)


class Printer:
    """Turns one node's sequences into text."""

    def __init__(
        self, node: Variable, kind: str, by_sample: bool, fragments: dict[str, str], precision: str, labels: list[str]
    ) -> None:
        self._kind, self._by_sample, self._labels = kind, by_sample, labels
        self._fragments, self._name, self._shape = fragments, node.name, node.shape[::-1] or (1,)
        self._value = f"%{precision}{'f' if kind != 'category' else 's' if labels else 'd'}"
        self._varies = any(re.search("%[xd]", text) for text in fragments.values())
        self._templates: dict[int, str] = {}
        self.sequences = self.minibatches = 0

    def fragment(self, key: str, steps: int = 0) -> str:
        shape = " ".join(map(str, (*self._shape, steps)))
        meanings = {"%s": self._name, "%n": str(self.minibatches), "%d": str(self.sequences), "%x": shape}
        return re.sub("%[sndx]", lambda match: meanings[match[0]], self._fragments[key])

    def _place(self, element: int, labels: Sequence[str] = ()) -> str:
        indices = zip(map(int, np.unravel_index(element, self._shape, order="F")), self._shape, strict=True)
        return ",".join(f"{index}={labels[index]}" if size == len(labels) else str(index) for index, size in indices)

    def _template(self, steps: int, width: int) -> str:
        """A sequence's text, with a conversion for each value."""
        if self._varies or steps not in self._templates:
            keys = "sequencePrologue", "elementSeparator", "sampleSeparator", "sequenceEpilogue"
            start, between, below, end = (self.fragment(key, steps).replace("%", "%%") for key in keys)
            lines = [between.join([self._value] * (width if self._by_sample else steps))]
            lines *= steps if self._by_sample else width
            if not self._by_sample and len(self._shape) > 1 and self._kind == "real":
                lines = [f"[{self._place(element)}]\t{line}" for element, line in enumerate(lines)]
            self._templates[steps] = start + below.join(lines) + end
        return self._templates[steps]

    def _sparse(self, rows: np.ndarray) -> str:
        steps = len(rows)
        places = np.argwhere(rows.T)[:, ::-1] if self._by_sample else np.argwhere(rows)
        entries = [
            ("" if (value := rows[step, element]) == 1 else self._value % value)
            + f"[{self._place(element, self._labels)}{f';{step}' * (steps > 1)}]"
            for step, element in places.tolist()
        ]
        between = self.fragment("sampleSeparator" if self._by_sample else "elementSeparator", steps)
        return self.fragment("sequencePrologue", steps) + between.join(entries) + self.fragment("sequenceEpilogue")

    def text(self, rows: np.ndarray, lengths: list[int], keys: Sequence[str] | None) -> str:
        """Of a minibatch: its samples, sequence after sequence."""
        if self._kind == "category":
            # Of equal values, CNTK takes the last.
            rows = rows.shape[1] - 1 - rows[:, ::-1].argmax(1, keepdims=True)
            rows = np.array(self._labels, object)[rows % len(self._labels)] if self._labels else rows
        else:
            rows = rows + 0  # which is never -0
        parts, start, width = [], 0, rows.shape[1]
        values = rows.ravel().tolist() if self._by_sample and self._kind != "sparse" else []
        self._templates.clear()
        separator = self.fragment("sequenceSeparator")
        for number, steps in enumerate(lengths):
            parts.append(separator * (self.sequences > 0) + (f"{keys[number]} " if keys else ""))
            if self._kind == "sparse":
                parts.append(self._sparse(rows[start : start + steps]))
            else:
                own = values[start * width : (start + steps) * width] or rows[start : start + steps].T.ravel().tolist()
                parts.append(self._template(steps, width) % tuple(own))
            start, self.sequences = start + steps, self.sequences + 1
        self.minibatches += 1
        return "".join(parts)


def _samples(value: Any, node: Variable) -> tuple[np.ndarray, list[int]]:
    """As rows, and the length of each sequence. What has no dynamic axis is one sequence of its columns."""
    samples = value.samples
    rows = samples.dense()
    if not node.dynamic_axes:
        rows = rows.reshape(-1, prod(node.shape[-1:]))
        return rows, [len(rows)]
    return rows.reshape(len(rows), -1), [1] * len(rows) if samples.lengths is None else samples.lengths.tolist()


class Writing(ModelAction):
    is_for_all_workers = False

    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        self._reader = reader_block(block, "reader", action="write")
        self._size = block.get("minibatchSize", 2048).as_schedule()[0].as_int(1)
        self._samples = epoch_size(block.get("epochSize", 0))
        self._writer = block["writer"].as_block() if "writer" in block else None
        if self._writer:
            self._writer["writerType"].as_choice("HTKMLFWriter", "HTKMLFReader")
        elif "outputPath" not in block:
            raise block.error("needs an outputPath or a writer")
        self._format = Format(inner_block(block, "format"))
        self._writes_keys = block.get("writeSequenceKey", False).as_bool()

    def run(self) -> None:
        network = self.network()
        if self._writer:
            self._write_features(network, self._writer)
        else:
            nodes = variables_in(self.listed_nodes(network, "outputNodeNames", network.outputs))
            self._write_text(nodes, self.block["outputPath"].as_path())

    def _results(self, nodes: Sequence[Variable], source: EpochSource) -> Iterator[list[tuple[np.ndarray, list[int]]]]:
        function, total = combine(nodes), 0
        Accumulators(nodes).reset()
        source.start(self._size, 0, self._samples)
        for minibatch in source:
            values = function.forward(minibatch, nodes, as_numpy=False)[1]
            yield [_samples(values[node], node) for node in nodes]
            total = source.position
            self.log.show_progress("Writing", total, source.length)
        self.log.end_progress()
        self.log(f"Total Samples Evaluated = {total}")

    def _write_text(self, nodes: Sequence[Variable], path: str) -> None:
        source = EpochSource(self._reader, combine(nodes).arguments)
        printers = [self._format.printer(node) for node in nodes]
        names = source.first.corpus.keys() if self._writes_keys else None
        with ExitStack() as stack:
            files = [
                sys.stdout.buffer
                if path == "-"
                else stack.enter_context(replacing(path_for(path, ".", x.name or x.uid)))
                for x in nodes
            ]

            def put(texts: Sequence[str]) -> None:
                for file, text in zip(files, texts, strict=True):
                    file.write(text.encode(errors="surrogateescape"))

            put([printer.fragment("prologue") for printer in printers])
            for results in self._results(nodes, source):
                keys = None if names is None else [str(names[each.id]) for each in source.first.layout.sequences]
                put([printer.text(*result, keys) for printer, result in zip(printers, results, strict=True)])
            put([printer.fragment("epilogue") for printer in printers])
        self.log(f"Written to {path}*")

    def _write_features(self, network: Network, writer: Config) -> None:
        """Each sequence goes to the next file that the node's ``scpFile`` lists."""
        blocks = {name: block for name, block in writer.blocks() if block.has_own("scpFile")}
        if not blocks:
            raise writer.error("needs a block with an scpFile, named as the node to write")
        nodes = variables_in([node_named(network, writer.get("", name)) for name in blocks])
        source = EpochSource(self._reader, combine(nodes).arguments)
        period, lists = writer.get("samplePeriod", 100000).as_int(1, 2**31 - 1), []
        for node, block in zip(nodes, blocks.values(), strict=True):
            width = prod(node.shape)
            if block.get("dim", width).as_int() != width or width >= 2**13:
                raise block.error(f"{node.name} has {width} values; dim must agree, and HTK allows 8191")
            lists.append([native_path(line) for _, line in numbered_lines(block["scpFile"].as_path())])
            if len(lists[-1]) != (count := len(source.first.corpus.sizes)):
                raise block["scpFile"].error(f"lists {len(lists[-1])} files for {count} utterances")
        paths = [iter(listed) for listed in lists]
        for results in self._results(nodes, source):
            for (rows, lengths), listed in zip(results, paths, strict=True):
                for frames, path in zip(np.split(rows, np.cumsum(lengths)[:-1]), listed, strict=False):
                    with replacing(path) as file:
                        file.write(struct.pack(">iihh", len(frames), period, 4 * frames.shape[1], _HTK_USER_KIND))
                        file.write(frames.astype(">f4").tobytes())
