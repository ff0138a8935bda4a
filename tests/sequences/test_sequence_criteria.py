from itertools import groupby, product

import numpy as np
import pytest
import scipy.sparse as sp
from gradient_check import check_gradients
from record_sequences import lattice, normal, one_hot
from scipy.special import log_softmax, logsumexp

import cntkpy as C


def variable(size, dtype=np.float64, **options):
    return C.sequence.input_variable(size, dtype, **options)


def ctc(size, delay=-1, dtype=np.float64, is_sparse=False):
    labels, scores = variable(size, dtype, is_sparse=is_sparse), variable(size, dtype, needs_gradient=True)
    return C.forward_backward(C.labels_to_graph(labels), scores, size - 1, delay), labels, scores


def frames_of(labels, starts, length, size):
    frames = np.zeros((length, size))
    frames[starts, labels] = 2
    return frames


def loss_by_enumeration(scores, labels, starts, delay):
    length, blank = len(scores), scores.shape[1] - 1
    deadlines, scores, totals = [start + delay for start in starts[1:]] + [np.inf], log_softmax(scores, 1), []
    for path in product(range(blank + 1), repeat=length):
        runs = [(label, list(times)[-1]) for label, times in groupby(range(length), path.__getitem__) if label != blank]
        is_timely = delay < 0 or all(end <= deadline for (_, end), deadline in zip(runs, deadlines, strict=False))
        if [label for label, _ in runs] == labels and is_timely:
            totals.append(scores[np.arange(length), path].sum())
    return -logsumexp(totals)


@pytest.mark.parametrize("delay", [-1, 0, 2])
def test_ctc_sums_over_every_alignment(delay):
    cases = [([0, 0, 1], [0, 1, 3], 7), ([1], [0], 1), ([], [], 3), ([1, 0], [0, 1], 6)]
    loss, labels, scores = ctc(3, delay)
    data = {
        labels: [frames_of(*case, 3) for case in cases],
        scores: [x.astype(float) for x in normal([case[2] for case in cases], 3)],
    }
    expected = sum(loss_by_enumeration(x, *case[:2], delay) for x, case in zip(data[scores], cases, strict=True))
    assert loss.eval(data) == pytest.approx(expected, rel=1e-10)
    check_gradients(loss, data)


def test_ctc_stays_precise_on_long_sparse_transcripts():
    random, found = np.random.default_rng(0), []
    frames = [frames_of(random.integers(0, 29, n), 5 * np.arange(n), 5 * n, 30) for n in (300, 14, 15, 16, 31)]
    logits = [4 * x.astype(float) for x in normal(map(len, frames), 30)]
    for dtype in (np.float64, np.float32):
        loss, labels, scores = ctc(30, dtype=dtype, is_sparse=True)
        data = {labels: [sp.csr_matrix(x) for x in frames], scores: logits}
        gradients, value = loss.grad(data, [scores], [loss])
        found.append((np.concatenate(gradients), value))
        if dtype is np.float64:
            check_gradients(loss, data, tolerance=1e-5)
    assert found[1][1] == pytest.approx(found[0][1], rel=1e-6)
    np.testing.assert_allclose(found[1][0], found[0][0], atol=1e-3)


def test_a_transcript_that_cannot_fit_teaches_nothing():
    loss, labels, scores = ctc(3)
    gradients, value = loss.grad({labels: [frames_of([0, 0], [0, 1], 2, 3)], scores: normal([2], 3)}, [scores], [loss])
    assert value == 1e11 and not gradients[0].any()
    with pytest.raises(ValueError, match="not one of the 3 classes"):
        C.forward_backward(labels, scores, 3)


def test_edit_distance_takes_sparse_sequences_of_other_lengths():
    a, b = variable(5, is_sparse=True), variable(5, sequence_axis=C.Axis("b"))
    data = {a: C.Value.one_hot([[0, 1, 2, 3], [4]], 5), b: one_hot([[1, 2, 4], []], 5)}
    assert C.edit_distance_error(a, b).eval(data) == pytest.approx(3 / 3 * 5)


def test_lambdas_pair_the_right_items_when_gains_tie():
    scores, gains = np.array([0.3, -1.0, 2.0, 0.5]), np.array([3.0, 3.0, 1.0, 0.0])
    discounts, expected = 1 / np.log(2 + np.argsort(np.argsort(-scores))), np.zeros(4)
    for i, j in product(range(4), repeat=2):
        if gains[i] > gains[j]:
            change = (gains[i] - gains[j]) * abs(discounts[i] - discounts[j]) / (gains / np.log(2 + np.arange(4))).sum()
            expected[[i, j]] += np.array([-change, change]) / (1 + np.exp(scores[i] - scores[j]))
    score, gain, group = variable((), needs_gradient=True), variable(()), variable(())
    data = {score: [scores, scores[:1]], gain: [gains, gains[:1]], group: [np.zeros(4), np.ones(1)]}
    np.testing.assert_allclose(C.lambda_rank(score, gain, group).grad(data)[0], expected)


@pytest.mark.parametrize("has_sequences", [False, True])
def test_negative_samples_have_gradients(has_sequences):
    make = C.sequence.input_variable if has_sequences else C.input_variable
    x, y = (make(3, np.float64, needs_gradient=True) for _ in range(2))
    data = [[part.astype(float) for part in normal([4, 2], 3, seed)] for seed in (0, 1)]
    data = data if has_sequences else [parts[0] for parts in data]
    check_gradients(C.cosine_distance_with_negative_samples(x, y, 1, 2), dict(zip((x, y), data, strict=True)))


def test_a_minibatch_of_lattices_is_their_sum(tmp_path):
    values = [loss.eval(data) for loss, data in (lattice(C, some, folder=tmp_path) for some in [(0,), (1,), (1, 0)])]
    assert values[2] == pytest.approx(values[0] + values[1], rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"seqGammarBMMIFactor": 0.3}, {"seqGammarUsesMBR": True}])
def test_the_lattice_gradient_follows_from_the_loss(options, tmp_path):
    loss, data = lattice(C, (0, 1), folder=tmp_path, hSmoothingWeight=1, frameDropThresh=0, **options)
    labels, scores, _ = data
    directions, step, scale = normal([8, 4], 6, 5), 1e-2, 2
    moved = [
        loss.eval({**data, scores: [x + sign * step * d for x, d in zip(data[scores], directions, strict=True)]})
        for sign in (1, -1)
    ]
    found, along = np.concatenate(loss.grad(data, [scores])), np.concatenate(directions)
    slope = (moved[0] - moved[1]) / (2 * step)
    # As in CNTK the value is what training raises, and MMI's gradient leaves out the acoustic scale.
    if "seqGammarUsesMBR" in options:
        expected = slope - (np.concatenate(data[labels]) * along).sum() / scale
    else:
        expected = -scale * slope
    assert (found * along).sum() == pytest.approx(expected, abs=2e-3)


def test_lattice_frames_are_smoothed_and_dropped(tmp_path):
    loss, data = lattice(C, folder=tmp_path, hSmoothingWeight=0)
    labels, scores, _ = data
    found, plain = (f.grad(data, [scores])[0] for f in (loss, C.cross_entropy_with_softmax(scores, labels)))
    kept = found.any(1)
    assert 0 < kept.sum() < len(kept)
    np.testing.assert_allclose(found[kept], plain[kept], atol=1e-6)


@pytest.mark.parametrize(("function", "last"), [("LatticeSequenceWithSoftmax", "words,"), ("SEWithSM", "")])
def test_lattices_in_ndl(function, last, tmp_path):
    loss, data = lattice(C, (0, 1), folder=tmp_path)
    network = C.config.network_from_ndl(
        f"""labels = Input(6); scores = Input(6, tag=feature); words = Input(1, dynamicAxis=bytes)
        loss = {function}(labels, scores, Minus(scores, 1), {last} seqGammarAMF=2, seqGammarLMF=3, seqGammarWordPen=-.4,
            symListPath="$d$/symlist", phonePath="$d$/tying", stateListPath="$d$/states",
            transProbPath="$d$/transitions")""",
        d=tmp_path,
    )
    names = "labels", "scores", "words" if last else "loss.lattice"
    assert network["loss"].eval(dict(zip(names, data.values(), strict=True))) == pytest.approx(loss.eval(data))


def test_bad_lattices_are_named(tmp_path):
    loss, data = lattice(C, (0, 1), folder=tmp_path)
    words = list(data)[2]
    for bad, complaint in [(data[words][1][:-3], "cut or missing"), (data[words][0], "has 8 frames, but there are 4")]:
        with pytest.raises(ValueError, match=f"lattice 1 of the minibatch: .*{complaint}"):
            loss.eval({**data, words: [data[words][0], bad]})
