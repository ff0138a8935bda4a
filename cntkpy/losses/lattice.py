"""Sequence training of acoustic models on lattices: MMI and sMBR.

Lattices arrive as bytes and differ in structure, so the plan calls back for them, once a minibatch.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.lattice import align_units, sum_paths
from cntkpy._formats.speech.hmm import MAX_STATES, read_hmms
from cntkpy._formats.speech.lattices import Lattice, parse_lattice, read_units
from cntkpy._formats.textfile import numbered_lines, read_names
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.criteria import with_gradient
from cntkpy._ir.nodes import common_rows, require
from cntkpy._runtime.executable import output_node

__all__ = ["lattice_sequence_with_softmax"]


@dataclass(frozen=True, eq=False)
class _Model:
    """For each unit of the lattices, its classes and transitions as `align_units` takes them."""

    classes: np.ndarray
    transitions: np.ndarray


def _read_model(paths: Sequence[str], config_path: str) -> _Model:
    if os.path.isfile(config_path):
        paths = [text for _, text in numbered_lines(config_path)][:4]
        require(len(paths) == 4, f"{config_path}: expected the paths of the symbols, phones, states and transitions")
    symbols, phones, states, transitions = paths
    hmms = read_hmms(phones, transitions, read_names(states))
    units = [hmms.hmms[number] for number in read_units(symbols, hmms.units)]
    model = _Model(np.zeros((len(units), MAX_STATES), np.int64), np.full((len(units), 4, 4), -np.inf))
    for number, unit in enumerate(units):
        count = len(unit.states)
        model.classes[number, :count] = unit.states
        model.transitions[number][: count + 1, [*range(count), -1]] = hmms.transitions[unit.transitions]
    return model


def _search(
    lattice: Lattice, model: _Model, scores: np.ndarray, truth: np.ndarray, posteriors: np.ndarray, settings: Any
) -> tuple[float, np.ndarray]:
    """One utterance's loss and its slope for the scaled scores, less the truth's. Fills in the classes' posteriors."""
    require(
        lattice.num_frames == len(scores), f"it has {lattice.num_frames} frames, but there are {len(scores)} labels"
    )
    require((lattice.units < len(model.classes)).all(), "it uses a unit that the symbol list lacks")
    starts, ends, nodes, scale = lattice.starts, lattice.ends, lattice.node_frames, settings["acoustic_factor"]
    edges = np.repeat(np.arange(len(starts)), np.diff(lattice.offsets))
    elapsed = np.concatenate([[0], np.cumsum(lattice.durations)])
    require((np.diff(elapsed[lattice.offsets]) == nodes[ends] - nodes[starts]).all(), "units do not fill their edge")
    firsts = (nodes[starts] - elapsed[lattice.offsets[:-1]])[edges] + elapsed[:-1]

    # Many edges have the same unit over the same frames, which is aligned once. Frames are numbered in 16 bits.
    keys, segments = np.unique(lattice.units << 32 | firsts << 16 | lattice.durations, return_inverse=True)
    firsts, durations = keys >> 16 & 0xFFFF, keys & 0xFFFF
    totals, classes = align_units(scores, model.classes, model.transitions, keys >> 32, firsts, durations)
    owners = np.repeat(np.arange(len(keys)), durations)
    frames = np.arange(len(owners)) + (firsts - np.cumsum(durations) + durations)[owners]

    def by_edge(values: np.ndarray) -> np.ndarray:
        return np.bincount(edges, values[segments], len(starts)).astype(float) * (nodes[ends] > nodes[starts])

    def by_class(values: np.ndarray) -> np.ndarray:
        weights = np.bincount(segments, values[edges], len(keys))[owners]
        return np.bincount(frames * scores.shape[1] + classes, weights, scores.size).reshape(scores.shape)

    correct = by_edge(np.bincount(owners, classes == truth[frames], len(keys)))
    language = lattice.language_scores.astype(float) * settings["language_factor"] + settings["word_penalty"]
    weights, order = (language + by_edge(totals)) / scale - settings["boost"] * correct, np.argsort(ends)
    before, correct_before = sum_paths(len(nodes), 0, *(x[order] for x in (starts, ends, weights, correct)))
    after, correct_after = sum_paths(
        len(nodes), len(nodes) - 1, *(x[order[::-1]] for x in (ends, starts, weights, correct))
    )
    require(not before[-1] < -1e20, "no path leads through it")
    chances = np.exp(before[starts] + weights + after[ends] - before[-1])
    posteriors[:] = by_class(chances)
    loss = scores[np.arange(len(truth)), truth].sum() / scale
    if settings["uses_mbr"]:
        advantages = correct_before[starts] + correct + correct_after[ends] - correct_before[-1]
        return loss - correct_before[-1], -by_class(chances * advantages) / scale
    slope = posteriors.copy()
    slope[np.arange(len(truth)), truth] -= 1
    return loss - before[-1], slope


def _search_all(model: _Model, settings: Any, call: ir.HostCall) -> None:
    """For each frame, the slope of each class; whether the frame is kept; the utterance's loss on its first frame."""
    scores, labels, spans, words, word_spans = call.inputs
    call.result[:] = 0
    for number, ((start, count), (first, size)) in enumerate(zip(spans, word_spans, strict=True)):
        frames, posteriors = slice(start, start + count), np.empty((count, scores.shape[1]))
        truth, result = labels[frames, 0].astype(np.int64), call.result[frames]
        try:
            lattice = parse_lattice(words[first : first + size].tobytes())
            loss, slope = _search(lattice, model, scores[frames].astype(float), truth, posteriors, settings)
        except ValueError as error:
            raise ValueError(f"LatticeSequenceWithSoftmax: lattice {number} of the minibatch: {error}") from None
        result[:, :-2], result[:1, -1] = slope, loss
        result[:, -2] = posteriors[np.arange(count), truth] >= settings["frame_drop_threshold"]


def _lattice_loss(
    context: Context,
    labels: ir.Node,
    prediction: ir.Node,
    scores: ir.Node,
    lattice: ir.Node,
    paths: Sequence[str],
    config_path: str,
    smoothing_weight: float,
    **settings: Any,
) -> ir.Node:
    rows, size = common_rows(labels, prediction, scores), prediction.size
    require(
        all((x.shape, x.rows) == ((size,), rows) for x in (labels, prediction, scores)),
        "the labels, prediction and likelihoods must be sequences of vectors of one size",
    )
    spans, word_spans = ir.sequence_index(rows, "spans"), ir.sequence_index(lattice.rows, "spans")
    if context.is_trial:
        # A model is loaded, and used for other things, without the files that it was trained with.
        return ir.sum_all(prediction)
    require(lattice.dtype == np.float32 and lattice.size == 1, "a lattice is a sequence of float32 scalars")
    model = _read_model(paths, config_path)
    require(model.classes.max() < size, f"the model's states do not fit {size} classes")
    labels, prediction = ir.cast(labels, prediction.dtype), output_node(prediction)
    inputs = [output_node(scores), output_node(ir.argmax(labels)), spans, output_node(lattice), word_spans]
    found = ir.callback(partial(_search_all, model, settings), inputs, ir.Type(prediction.dtype, (size + 2,), rows))
    by_frame = ir.softmax(prediction) - output_node(labels)
    slope = smoothing_weight * ir.slice_axis(found, 0, 0, size) + (1 - smoothing_weight) * by_frame
    loss = ir.sum_all(ir.slice_axis(found, 0, size + 1, 1))
    return with_gradient(loss, prediction, slope * ir.slice_axis(found, 0, size, 1))


_LATTICE = Operation("LatticeSequenceWithSoftmax", _lattice_loss, mixes_types=True, takes_context=True, axes_from=0)


def lattice_sequence_with_softmax(
    label: Any,
    prediction: Any,
    loglikelihood: Any,
    lattice: Any,
    symListPath: Any,
    phonePath: Any,
    stateListPath: Any,
    transProbPath: Any,
    latticeConfigPath: Any = "LatticeNode.config",
    hSmoothingWeight: float = 0.95,
    frameDropThresh: float = 1e-10,
    doReferenceAlign: bool = False,
    seqGammarUsesMBR: bool = False,
    seqGammarAMF: float = 14.0,
    seqGammarLMF: float = 14.0,
    seqGammarBMMIFactor: float = 0.0,
    seqGammarWordPen: float = 0.0,
    name: str = "",
) -> Function:
    """The log score of the labelled states less that of all the lattice's paths, summed over the minibatch.

    An edge scores ``(language * LMF + WordPen + acoustic) / AMF - BMMIFactor * correct frames``, where `acoustic`
    is that of its best states under `loglikelihood`. The gradient is for `prediction` alone: `hSmoothingWeight` of the
    lattice's posteriors less the labels, and the rest from cross-entropy. Frames whose label has a posterior below
    `frameDropThresh` get none. With `seqGammarUsesMBR`, the expected number of correct frames stands for the score.

    If `latticeConfigPath` exists, its four lines replace the four paths. The files are read when the loss first runs.

    >>> x, lattice = C.sequence.input_variable(9), C.sequence.input_variable(1, sequence_axis=C.Axis("bytes"))
    >>> C.lattice_sequence_with_softmax(x, x, x, lattice, "symlist", "tying", "states", "transitions").shape
    ()
    """
    if doReferenceAlign or not seqGammarAMF > 0:
        raise ValueError("lattice_sequence_with_softmax needs a positive AMF, and cannot realign the reference")
    return apply(
        _LATTICE,
        [label, prediction, loglikelihood, lattice],
        name,
        paths=tuple(map(os.fspath, (symListPath, phonePath, stateListPath, transProbPath))),
        config_path=os.fspath(latticeConfigPath),
        smoothing_weight=float(hSmoothingWeight),
        frame_drop_threshold=float(frameDropThresh),
        uses_mbr=bool(seqGammarUsesMBR),
        acoustic_factor=float(seqGammarAMF),
        language_factor=float(seqGammarLMF),
        boost=float(seqGammarBMMIFactor),
        word_penalty=float(seqGammarWordPen),
    )
