"""The interface that every reader has, with CNTK's defaults."""

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.speech.hmm import HmmSet
from cntkpy._formats.speech.lattices import Lattice
from cntkpy.io.epochs.layout import MBLayout, StreamInput
from cntkpy.io.streams import StreamInformation

REQUEST_DATA_SIZE = 2**62 - 1

Inputs = MutableMapping[str, StreamInput]


class Records(NamedTuple):
    """The samples that `get_data` read, their size in bytes, and whether records remain after them."""

    data: np.ndarray
    size: int
    more: bool


class SequenceTrainingData(NamedTuple):
    """What sequence training needs beside a minibatch, utterance after utterance.

    Attributes:
        lattices: Each utterance's denominator lattice.
        uids: Each frame's state.
        boundaries: Each frame's phone boundary, which CNTK's reader also leaves 0.
        extra_utt_map: Each utterance's lane.
    """

    lattices: list[Lattice]
    uids: np.ndarray
    boundaries: np.ndarray
    extra_utt_map: np.ndarray


class DataReaderBase:
    """Extend this to write a reader: `start_minibatch_loop` and `get_minibatch` are required, the rest optional.

    >>> class Counter(C.io.DataReaderBase):
    ...     def start_minibatch_loop(self, mb_size, epoch, requested_epoch_samples=0, streams=None):
    ...         self.numbers = list(range(self.config["count"].as_int()))
    ...
    ...     def get_minibatch(self, inputs):
    ...         if not self.numbers:
    ...             return False
    ...         inputs.setdefault("n", C.io.StreamInput()).fill(C.Value([np.array([[self.numbers.pop()]])]))
    ...         return True
    >>> reader = C.io.DataReader("readerType = Counter; count = 2", reader_types={"Counter": Counter})
    >>> reader.start_minibatch_loop(1, epoch=0)
    >>> [minibatch["n"].matrix.item() for minibatch in reader.minibatches()]
    [1.0, 0.0]
    """

    seed = 0
    requested_num_parallel_sequences = 1

    def __init__(self, config: Config) -> None:
        self.config = config

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not implement {method}")

    def destroy(self) -> None:
        """Release what the reader holds. It cannot be used afterwards."""

    def stream_infos(self) -> list[StreamInformation]:
        """The streams that the reader is known to fill."""
        return []

    def start_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        """Begin an epoch: the sequences that start from sample ``epoch * requested_epoch_samples`` up to the next's.

        By default an epoch is one sweep. `streams` names those that will be asked for.
        """
        raise self._missing("start_minibatch_loop")

    def supports_distributed_mb_read(self) -> bool:
        """Whether `start_distributed_minibatch_loop` can give a worker its own share."""
        return False

    def start_distributed_minibatch_loop(
        self,
        mb_size: int,
        epoch: int,
        subset_num: int,
        num_subsets: int,
        requested_epoch_samples: int = REQUEST_DATA_SIZE,
        streams: Collection[str] | None = None,
    ) -> None:
        """Begin one worker's part of an epoch. `mb_size` is that of all workers together."""
        if (subset_num, num_subsets) != (0, 1):
            raise self._missing("distributed reading, so it takes only subset 0 of 1")
        self.start_minibatch_loop(mb_size, epoch, requested_epoch_samples, streams)

    def get_minibatch(self, inputs: Inputs) -> bool:
        """Fill the reader's streams among `inputs`. False, filling nothing, once the epoch is over."""
        raise self._missing("get_minibatch")

    def minibatches(self) -> Iterator[dict[str, StreamInput]]:
        """The rest of the epoch, each minibatch in a dictionary of its own."""
        while self.get_minibatch(inputs := dict[str, StreamInput]()):
            yield inputs

    def is_legacy_reader(self) -> bool:
        """Whether it is one of CNTK's older readers, whose `data_end` has a meaning."""
        return True

    def get_current_sample_position(self) -> int:
        """The samples, of all workers, since the start of the first sweep."""
        raise self._missing("get_current_sample_position")

    def set_random_seed(self, seed: int = 0) -> None:
        """Shuffle with this seed from the next loop on."""
        self.seed = seed

    def set_num_parallel_sequences(self, count: int) -> None:
        """Ask for this many lanes in the minibatches of the next loop."""
        self.requested_num_parallel_sequences = count

    def get_num_parallel_sequences_for_fixing_bptt_mode(self) -> int:
        """The lanes of the last minibatch; before one, the number asked for."""
        return self.requested_num_parallel_sequences

    def copy_mb_layout_to(self, layout: MBLayout) -> None:
        """Make `layout` that of the last minibatch."""
        raise self._missing("copy_mb_layout_to")

    def data_end(self) -> bool:
        """Whether the last minibatch ended a sentence. Only legacy readers ever say so."""
        raise self._missing("data_end")

    def get_label_mapping(self, section_name: str) -> dict[int, str]:
        """The label of each class of a stream."""
        raise self._missing(f"a label mapping for {section_name!r}")

    def set_label_mapping(self, section_name: str, label_mapping: Mapping[int, str]) -> None:
        """Replace a stream's labels, which are numbered from 0."""
        raise self._missing(f"a label mapping for {section_name!r}")

    def get_data(
        self, section_name: str, num_records: int, data: np.ndarray | None = None, record_start: int = 0
    ) -> Records:
        """Up to `num_records` sequences of a stream, dense and in file order, in `data` or else a new array."""
        raise self._missing(f"get_data for {section_name!r}")

    def get_minibatch_4se(self) -> SequenceTrainingData:
        """The lattices and alignments of the last minibatch."""
        raise self._missing("get_minibatch_4se")

    def get_hmm_data(self) -> HmmSet:
        """The hidden Markov models of sequence training."""
        raise self._missing("get_hmm_data")

    def can_read_for(self, node_name: str) -> bool:
        """Whether it has a stream of this name."""
        return any(info.name == node_name for info in self.stream_infos())

    def init_proposals(self, inputs: Inputs) -> None:
        """Beam search: set the inputs up for the first step."""

    def get_proposal_obs(self, inputs: Inputs, tidx: int, history: list[int]) -> bool:
        """Beam search: fill the inputs for step `tidx` of the hypothesis `history`. False if there are none."""
        return False

    def get_frame(self, inputs: Inputs, tidx: int, history: list[int]) -> bool:
        """Beam search: fill the inputs with one step of the current minibatch."""
        raise self._missing("get_frame")

    def get_minibatch_copy(self, utt_info: list[Any], inputs: Inputs, layout: MBLayout) -> bool:
        """Two-pass training: fill the arguments with a minibatch for the first pass. False if none is waiting."""
        return False

    def set_net_output(self, utt_info: list[Any], outputs: Any, layout: MBLayout) -> bool:
        """Two-pass training: take the network's outputs for that minibatch. False if the reader has no use for them."""
        return False


def label_list(label_mapping: Mapping[int, str], dim: int) -> list[str]:
    """The labels of a mapping that a user gave, in class order."""
    labels = [str(label_mapping[number]) for number in range(len(label_mapping)) if number in label_mapping]
    if len(set(labels)) != len(label_mapping) or len(labels) > dim:
        raise ValueError(f"a label mapping needs distinct labels, numbered from 0 without gaps, and at most {dim}")
    return labels
