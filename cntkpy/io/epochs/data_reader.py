"""CNTK's `DataReader`: builds the readers that a config names, and passes each call to all of them."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.speech.hmm import HmmSet
from cntkpy.io.corpus import DataError, whole_number
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE, DataReaderBase, Inputs, Records, SequenceTrainingData
from cntkpy.io.epochs.composite import CNTKBinaryReader, CNTKTextFormatReader, CompositeDataReader, ImageReader
from cntkpy.io.epochs.layout import MBLayout, StreamInput
from cntkpy.io.epochs.speech import HTKMLFReader
from cntkpy.io.epochs.tables import UCIFastReader
from cntkpy.io.streams import StreamInformation

ReaderType = Callable[[Config], DataReaderBase]

READER_TYPES: dict[str, ReaderType] = {
    kind.__name__: kind
    for kind in (CNTKTextFormatReader, CNTKBinaryReader, UCIFastReader, HTKMLFReader, ImageReader, CompositeDataReader)
}
_LANES = "nbruttsineachrecurrentiter"


def _build(config: Config, reader_types: Mapping[str, ReaderType]) -> DataReaderBase:
    composite = config.has_own("deserializers") or ("deserializers" in config and "readerType" not in config)
    named = config.get("readerType", "CNTKTextFormatReader")
    kind = CompositeDataReader if composite else named.as_object()
    # A name only ever selects among classes that the program has given, so a config file cannot run code.
    reader = (kind if callable(kind) else reader_types[named.as_choice(*reader_types)])(config)
    if not isinstance(reader, DataReaderBase):
        raise TypeError(f"a reader must extend DataReaderBase, which {type(reader).__name__} does not")
    return reader


class DataReader(DataReaderBase):
    """Reads data by epochs, as a ``reader`` block of a CNTK config describes it.

    `config` is the block's text, a path or a dictionary; or a larger config that has a ``reader`` key.
    `reader_types` adds names for ``readerType``: subclasses of `DataReaderBase`, which documents the methods.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "points.ctf")
    ...     _ = path.write_text("|x 1 2\\n|x 3 4\\n|x 5 6\\n")
    ...     reader = C.io.DataReader({"file": path, "randomize": False, "input": {"x": {"dim": 2, "format": "dense"}}})
    ...     reader.start_minibatch_loop(2, epoch=0)
    ...     [minibatch["x"].matrix.tolist() for minibatch in reader.minibatches()]
    [[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]]
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any] | Config,
        reader_types: Mapping[str, ReaderType] | None = None,
    ) -> None:
        config = Config.of(config)
        if config.has_own("reader") and not config.has_own("readers"):
            config = config["reader"].as_block()
        super().__init__(config)
        config.get("precision", "float").as_choice("float", "double")
        self._blocks = [config]
        if listed := config.find("readers"):
            self._blocks = [config[str(name)].as_block() for name in listed.as_array()]
            if not self._blocks:
                raise listed.error("names no readers")
        self._readers = [_build(block, {**READER_TYPES, **(reader_types or {})}) for block in self._blocks]
        self._names = [info.name for info in self.stream_infos()]
        if len(set(self._names)) < len(self._names):
            raise config.error(f"the readers' streams must have different names, not {self._names}")
        # A reader that does not list its streams may fill any.
        self._names_are_known = all(reader.stream_infos() for reader in self._readers)
        self._chosen: list[str] | None = None
        self._lanes = 0
        self._set_lanes(0)

    @property
    def readers(self) -> list[DataReaderBase]:
        """The readers that it forwards to, in order."""
        if not self._readers:
            raise RuntimeError("the reader has been destroyed")
        return self._readers

    def _first[Result](self, call: Callable[[DataReaderBase], Result]) -> Result:
        return self._each(call, 1)[0]

    def _each[Result](self, call: Callable[[DataReaderBase], Result], enough: int = 0) -> list[Result]:
        """The answers of the readers that implement a call; there must be one."""
        results, causes = [], []
        for reader in self.readers:
            try:
                results.append(call(reader))
            except NotImplementedError as error:
                causes.append(str(error))
            if enough and len(results) == enough:
                break
        if not results:
            raise NotImplementedError("; ".join(causes))
        return results

    def _set_lanes(self, epoch: int) -> None:
        for reader, block in zip(self.readers, self._blocks, strict=True):
            reader.set_num_parallel_sequences(self._lanes or block.get(_LANES, 1).as_schedule()[epoch].as_int(1))

    def _begin(self, epoch: int, streams: Collection[str] | None) -> None:
        chosen = None if streams is None else [streams] if isinstance(streams, str) else list(streams)
        if self._names_are_known:
            self._check_names(chosen or (), self._names)
        self._set_lanes(whole_number("epoch", epoch))
        self._chosen = chosen

    @staticmethod
    def _check_names(names: Collection[str], offered: list[str]) -> None:
        for name in names:
            if name not in offered:
                raise ValueError(f"there is no stream {name!r} among {offered}")

    def destroy(self) -> None:
        readers, self._readers = self._readers, []
        for reader in readers:
            reader.destroy()

    def stream_infos(self) -> list[StreamInformation]:
        return [info for reader in self.readers for info in reader.stream_infos()]

    def start_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        self._begin(epoch, streams)
        for reader in self.readers:
            reader.start_minibatch_loop(mb_size, epoch, requested_epoch_samples, self._chosen)

    def start_distributed_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        subset_num: int,
        num_subsets: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        self._begin(epoch, streams)
        for reader in self.readers:
            reader.start_distributed_minibatch_loop(
                mb_size, epoch, subset_num, num_subsets, requested_epoch_samples, self._chosen
            )

    def get_minibatch(self, inputs: Inputs) -> bool:
        """Fill `inputs`, a dictionary from stream names to `StreamInput`. False once the epoch is over.

        An empty dictionary gets an entry for each stream of the loop, and None is replaced by an entry.
        """
        offered = self._names if self._chosen is None else self._chosen
        if self._names_are_known or self._chosen is not None:
            self._check_names(inputs, offered)
        for name in list(inputs) or offered:
            if inputs.get(name) is None:
                inputs[name] = StreamInput()
            elif not isinstance(inputs[name], StreamInput):
                raise TypeError(f"the entry for {name!r} must be a StreamInput or None, not {type(inputs[name])}")
        first, *others = self.readers
        more = first.get_minibatch(inputs)
        for reader in others:
            lanes = first.get_num_parallel_sequences_for_fixing_bptt_mode()
            if more and lanes:
                reader.set_num_parallel_sequences(lanes)
            more = reader.get_minibatch(inputs) and more
            if more and (own := reader.get_num_parallel_sequences_for_fixing_bptt_mode()) != lanes:
                raise DataError(f"{type(reader).__name__} gave {own} parallel sequences, but the first reader {lanes}")
        if more:
            self._check_filled(inputs)
        return more

    @staticmethod
    def _check_filled(inputs: Inputs) -> None:
        owners: dict[MBLayout, str] = {}
        for name, stream in inputs.items():
            if not hasattr(stream, "data"):
                raise ValueError(f"no reader has a stream {name!r}")
            owner = owners.setdefault(stream.layout, name)
            lengths = [each.data.samples.lengths for each in (inputs[owner], stream)]
            if owner != name and not np.array_equal(*lengths):  # type: ignore[arg-type]
                raise DataError(f"streams {owner!r} and {name!r} share a layout, but their sequences differ in length")

    def supports_distributed_mb_read(self) -> bool:
        return all(reader.supports_distributed_mb_read() for reader in self.readers)

    def is_legacy_reader(self) -> bool:
        return any(reader.is_legacy_reader() for reader in self.readers)

    def get_current_sample_position(self) -> int:
        return self._each(lambda reader: reader.get_current_sample_position())[-1]

    def set_random_seed(self, seed: int = 0) -> None:
        self.seed = whole_number("the seed", seed)
        for reader in self.readers:
            reader.set_random_seed(self.seed)

    def set_num_parallel_sequences(self, count: int) -> None:
        """Overrides ``nbruttsineachrecurrentiter``."""
        self._lanes = whole_number("the number of parallel sequences", count, 1)
        self._set_lanes(0)

    def get_num_parallel_sequences_for_fixing_bptt_mode(self) -> int:
        return self.readers[0].get_num_parallel_sequences_for_fixing_bptt_mode()

    def copy_mb_layout_to(self, layout: MBLayout) -> None:
        self._first(lambda reader: reader.copy_mb_layout_to(layout))

    def data_end(self) -> bool:
        return all(self._each(lambda reader: reader.data_end()))

    def get_label_mapping(self, section_name: str) -> dict[int, str]:
        return self._first(lambda reader: reader.get_label_mapping(section_name))

    def set_label_mapping(self, section_name: str, label_mapping: Mapping[int, str]) -> None:
        self._each(lambda reader: reader.set_label_mapping(section_name, label_mapping))

    def get_data(
        self, section_name: str, num_records: int, data: np.ndarray | None = None, record_start: int = 0
    ) -> Records:
        return self._first(lambda reader: reader.get_data(section_name, num_records, data, record_start))

    def get_minibatch_4se(self) -> SequenceTrainingData:
        return self._first(lambda reader: reader.get_minibatch_4se())

    def get_hmm_data(self) -> HmmSet:
        return self._first(lambda reader: reader.get_hmm_data())

    def can_read_for(self, node_name: str) -> bool:
        return any(reader.can_read_for(node_name) for reader in self.readers)

    def init_proposals(self, inputs: Inputs) -> None:
        self._each(lambda reader: reader.init_proposals(inputs))

    def get_proposal_obs(self, inputs: Inputs, tidx: int, history: list[int]) -> bool:
        return all(self._each(lambda reader: reader.get_proposal_obs(inputs, tidx, history)))

    def get_frame(self, inputs: Inputs, tidx: int, history: list[int]) -> bool:
        return all(self._each(lambda reader: reader.get_frame(inputs, tidx, history)))

    def get_minibatch_copy(self, utt_info: list[Any], inputs: Inputs, layout: MBLayout) -> bool:
        return any(self._each(lambda reader: reader.get_minibatch_copy(utt_info, inputs, layout)))

    def set_net_output(self, utt_info: list[Any], outputs: Any, layout: MBLayout) -> bool:
        return any(self._each(lambda reader: reader.set_net_output(utt_info, outputs, layout)))
