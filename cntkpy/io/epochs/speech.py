"""HTKMLFReader: features and labels, and for sequence training, lattices and the HMMs."""

import glob
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.speech.hmm import HmmSet, read_hmms
from cntkpy._formats.speech.lattices import LatticeArchives, read_tocs
from cntkpy._formats.textfile import read_names
from cntkpy._runtime.samples import Samples, SparseRows
from cntkpy.io.batcher import Batch
from cntkpy.io.configured import ConfiguredDeserializer, data_errors, key_array
from cntkpy.io.corpus import Corpus, DataError, ReadOptions
from cntkpy.io.epochs.base import SequenceTrainingData, label_list
from cntkpy.io.epochs.layout import Placement
from cntkpy.io.epochs.timed import TimedReader, shuffling_of
from cntkpy.io.htk import FeatureCorpus, LabelCorpus


class _Keys(Corpus):
    """No streams: joining it keeps the utterances that have these keys."""

    def __init__(self, name: str, keys: list[str]) -> None:
        super().__init__(name, [], np.ones(len(keys), np.int64), [0, len(keys)])
        self._keys = keys

    def keys(self) -> np.ndarray:
        return key_array(self.name, self._keys)

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        return []


def _blocks_with(config: Config, *keys: str) -> dict[str, Config]:
    return {name: block for name, block in config.blocks() if any(map(block.has_own, keys))}


def _open(config: Config, options: ReadOptions) -> list[Corpus]:
    features, labels = _blocks_with(config, "scpFile"), _blocks_with(config, "mlfFile", "mlfFileList")
    if not features:
        raise config.error("HTKMLFReader needs a block with an scpFile")
    options = replace(options, joined=len(features) + len(labels) > 1)
    parts: list[Corpus] = [FeatureCorpus(name, block, options) for name, block in features.items()]
    parts.sort(key=lambda part: part.broadcasts)
    return parts + [LabelCorpus(name, block, options) for name, block in labels.items()]


class HTKMLFReader(TimedReader):
    def __init__(self, config: Config) -> None:
        self._label_blocks = _blocks_with(config, "mlfFile", "mlfFileList")
        self._hmms: HmmSet | None = None
        self._lattices: LatticeArchives | None = None
        deserializers = [ConfiguredDeserializer(_open, config, True)]
        with data_errors():
            self._states = {
                name: read_names(path) if (path := block.get("labelMappingFile", "").as_path()) else {}
                for name, block in self._label_blocks.items()
            }
            for block in _blocks_with(config, "phoneFile").values():
                states = next(iter(self._states.values()), None)
                if not states:
                    raise block.error("the HMMs need labels with a labelMappingFile")
                self._hmms = read_hmms(block["phoneFile"].as_path(), block["transPFile"].as_path(), states)
            for block in _blocks_with(config, "denLatTocFile").values():
                deserializers.append(ConfiguredDeserializer(self._open_lattices, block, True))
        method = config.get("readMethod", "blockRandomize").as_choice("blockRandomize", "rollingWindow", "none")
        super().__init__(config, deserializers, None if method == "none" else shuffling_of(config), frame_mode=True)

    def _open_lattices(self, block: Config, options: ReadOptions) -> Corpus:
        if self._hmms is None:
            raise block.error("lattices need a block with phoneFile and transPFile")
        if options.frame_mode or block.get("truncated", False).as_bool():
            raise block.error("lattices need whole utterances: set frameMode and truncated to false")
        pattern = block["denLatTocFile"].as_path()
        paths = sorted(glob.glob(pattern.replace("[", "[[]")))
        if not paths:
            raise block["denLatTocFile"].error(f"no file matches {pattern}")
        self._lattices = LatticeArchives(read_tocs(paths, block.get("prefixPathInToc", "").as_path()), self._hmms.units)
        return _Keys(pattern, list(self._lattices.entries))

    def is_legacy_reader(self) -> bool:
        return True

    def _total_size(self) -> int:
        if self.frame_mode or self.truncates:
            return super()._total_size()
        # Whole utterances come by number, so look ahead for their size.
        timeline, size = self.batcher.timeline, 0
        cursor = timeline.cursor
        for _ in range(self.requested_num_parallel_sequences):
            sequences, sweep_end = timeline.take(1, self._workers, self._rank, False)
            size += int(self.corpus.sizes[sequences].sum())
            if sweep_end or not len(sequences):
                break
        timeline.cursor = cursor
        return max(size, 1) * self._workers

    def _placement(self, batch: Batch) -> Placement | None:
        if self.frame_mode or self.truncates:
            return super()._placement(batch)
        return Placement.side_by_side(self.corpus.sizes[batch[1]].astype(np.int64))

    def get_label_mapping(self, section_name: str) -> dict[int, str]:
        if not self._states.get(section_name):
            return super().get_label_mapping(section_name)
        return dict(enumerate(self._states[section_name]))

    def set_label_mapping(self, section_name: str, label_mapping: Mapping[int, str]) -> None:
        if section_name not in self._states:
            return super().set_label_mapping(section_name, label_mapping)
        dim = next(info.dim for info in self.corpus.streams if info.name == section_name)
        self._states[section_name] = {label: number for number, label in enumerate(label_list(label_mapping, dim))}

    def get_hmm_data(self) -> HmmSet:
        return super().get_hmm_data() if self._hmms is None else deepcopy(self._hmms)

    @cached_property
    def _keys(self) -> list[str]:
        return self.corpus.keys().tolist()

    def get_minibatch_4se(self) -> SequenceTrainingData:
        if self._lattices is None:
            return super().get_minibatch_4se()
        lanes, (streams, sequences, _, _) = self.layout.placement.lanes, self._last
        with data_errors():
            lattices = [self._lattices[self._keys[sequence]] for sequence in sequences.tolist()]
        for lattice, frames in zip(lattices, self.corpus.sizes[sequences].tolist(), strict=True):
            if lattice.num_frames != frames:
                raise DataError(f"the lattice of {lattice.key!r} has {lattice.num_frames} frames, not {frames}")
        rows = streams[-len(self._label_blocks)].rows if streams else None
        uids = rows.indices.astype(np.int64) if isinstance(rows, SparseRows) else np.zeros(0, np.int64)
        return SequenceTrainingData(lattices, uids, np.zeros_like(uids), lanes)
