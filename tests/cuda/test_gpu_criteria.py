"""Attention, CTC, edit distance and ranking, against the CPU's."""

import numpy as np
import pytest
from comparing import assert_agrees, noise, weights

import cntkpy as C
from cntkpy._core.cuda.kernels import criteria
from cntkpy.ops.sequence.attention import attention_blend, attention_weights


def sequences(lengths, size, dtype=np.float32, seed=0):
    return [noise((length, size), dtype, seed + length) for length in lengths]


def transcripts(lengths, classes, spacing, dtype):
    """A label starts at about every so-manyth frame. Labels repeat, and some are the blank."""
    random = np.random.default_rng(0)
    return [
        (np.eye(classes)[random.integers(classes, size=n)] * (1 + (random.random((n, 1)) < 1 / spacing))).astype(dtype)
        for n in lengths
    ]


def ctc(delay):
    return lambda scores, labels: C.forward_backward(C.labels_to_graph(labels), scores, 3, delay)


@pytest.mark.parametrize(("targets", "dtype"), [([2, 0, 3], np.float64), ([150, 1, 140], np.float32)])
def test_attention(gpu, targets, dtype):
    def attend(query, keys, values):
        return attention_blend(values, attention_weights(weights(19, 1, dtype=dtype), query, keys))

    memory = sequences([4, 9, 1], 19, dtype), sequences([4, 9, 1], 5, dtype, 1)
    assert_agrees(gpu, attend, sequences(targets, 19, dtype, 2), *memory, differentiated=3)


@pytest.mark.parametrize(("delay", "dtype"), [(-1, np.float32), (-1, np.float64), (2, np.float64)])
def test_ctc(gpu, delay, dtype):
    lengths = [12, 1, 0, 40, 3]
    assert_agrees(gpu, ctc(delay), sequences(lengths, 4, dtype), transcripts(lengths, 4, 3, dtype))


def test_ctc_of_transcripts_that_do_not_fit(gpu):
    labels = [2 * np.eye(4, dtype=np.float32)[[1, 1]], np.eye(4, dtype=np.float32)[[1, 1, 2]]]
    assert_agrees(gpu, ctc(-1), sequences([2, 3], 4), labels)


def test_ctc_computes_a_long_transcript_again_in_stretches(gpu):
    labels = transcripts([420, 5], 9, 2.8, np.float64)
    assert 2 * (labels[0] == 2).sum() > criteria.TRELLIS_WIDTH
    assert_agrees(gpu, ctc(-1), sequences([420, 5], 9, np.float64), labels)


def test_ctc_refuses_a_transcript_that_it_has_no_room_for(gpu, monkeypatch):
    monkeypatch.setattr(criteria, "TRELLIS_WIDTH", 4)
    with pytest.raises(ValueError, match="not enough memory"):
        assert_agrees(gpu, ctc(-1), sequences([60], 4), transcripts([60], 4, 2, np.float32))


@pytest.mark.parametrize("settings", [(1, 1, 1), (0.7, 0.3, 1.1, True, [2]), (3, 1, 1, True)])
def test_edit_distance(gpu, settings):
    data = sequences([5, 0, 270, 2], 4), sequences([7, 3, 20, 0], 4, seed=1)
    for pair in (data, data[::-1]):
        assert_agrees(gpu, lambda a, b: C.edit_distance_error(a, b, *settings), *pair, differentiated=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranking(gpu, dtype):
    queries = [[3, 2, 2, 0], [1], [0, 0], sorted(np.arange(290) % 5, reverse=True)]
    gains = np.concatenate(queries).astype(dtype)[:, None]
    groups = np.repeat([7, 1, 7, 2], list(map(len, queries))).astype(dtype)[:, None]
    data = noise(gains.shape, dtype).round(1), gains, groups
    assert_agrees(gpu, C.lambda_rank, *data)
    assert_agrees(gpu, lambda *x: C.combine([C.lambda_rank(*x), C.ndcg_at_1(*x)]), *data, differentiated=0)
