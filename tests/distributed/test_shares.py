"""What needs no second process: quantisation, and the workers' parts of a minibatch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worker_models import network, text_source, write_text

import cntkpy as C
from cntkpy._core import quantize
from cntkpy.io.walk import even_part


def round_trip(values, bits):
    left, decoded = values.copy(), np.ones_like(values)
    records = np.empty(values.size // quantize.BLOCK * quantize.record_bytes(bits, values.itemsize), np.uint8)
    quantize.encode(left.reshape(-1), records, bits)
    quantize.decode(records, decoded.reshape(-1), bits, True)
    return decoded - 1, left


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_quantisation(bits, dtype):
    values = np.random.default_rng(0).normal([[0], [0.5], [9], [-9], [0]], [[1]] * 4 + [[0]], (5, 512)).astype(dtype)
    decoded, left = round_trip(values, bits)
    np.testing.assert_allclose(decoded + left, values, atol=20 * np.finfo(dtype).eps)
    for block, found in zip(values.astype(np.float64), decoded, strict=True):
        if bits == 1:
            expected = [block[(block > 0) == (value > 0)].mean() for value in block]
            np.testing.assert_allclose(found, expected, atol=50 * np.finfo(dtype).eps)
        else:
            assert len(np.unique(found)) <= 2**bits
            assert abs(found - block).max() <= np.ptp(block) / (2**bits - 1) / 2 + 20 * np.finfo(dtype).eps


@pytest.mark.parametrize("bits", [1, 8])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_quantisation_hides_no_overflow(bits, fault):
    values = np.ones((2, 512), np.float32)
    values[0, 77] = fault
    decoded, _ = round_trip(values, bits)
    assert not np.isfinite(decoded[0, 77]) and (decoded[1] == 1).all()


def test_records_must_fit():
    with pytest.raises(ValueError, match="do not make 71 bytes"):
        quantize.encode(np.zeros(512, np.float32), np.zeros(71, np.uint8), 1)


@given(st.lists(st.integers(1, 50), max_size=40), st.integers(1, 9))
def test_even_parts(sizes, workers):
    parts = [sizes[even_part(np.array(sizes, np.uint8), workers, rank)] for rank in range(workers)]
    assert [size for part in parts for size in part] == sizes
    assert sum(map(bool, parts)) == min(workers, len(sizes))
    assert max(map(sum, parts)) <= sum(sizes) / workers + max(sizes, default=0)


def parts_of(sources, size):
    """The words of each worker's sequences, minibatch after minibatch."""
    while True:
        parts = [source._next_part(size, len(sources), rank) for rank, source in enumerate(sources)]
        assert len({part is None for part in parts}) == 1
        assert all(source.get_checkpoint_state() == sources[0].get_checkpoint_state() for source in sources)
        if parts[0] is None:
            return
        streams = [part[source.streams.x] for part, source in zip(parts, sources, strict=True) if part]
        yield sorted(tuple(np.ravel(each.argmax(axis=1))) for stream in streams for each in stream.as_sequences())


class Counting(C.io.UserDeserializer):
    def stream_infos(self):
        return [C.io.StreamInformation("x", 0, "dense", np.float32, (40,))]

    def num_chunks(self):
        return 5

    def get_chunk(self, chunk):
        return {"x": [np.eye(40, dtype=np.float32)[[chunk * 8 + each] * (1 + each % 3)] for each in range(8)]}


@pytest.mark.parametrize("kind", ["one chunk", "many chunks", "truncated", "user's"])
def test_parts_make_up_one_readers_minibatches(kind, tmp_path):
    write_text(tmp_path / "text", 150, 5)

    def source():
        if kind == "user's":
            return C.io.MinibatchSource(Counting(), max_sweeps=2, randomization_window_in_chunks=2)
        options = {"many chunks": {"chunk_bytes": 100}, "truncated": {"truncation_length": 4}}.get(kind, {})
        return text_source(network("recurrent"), tmp_path / "text", max_sweeps=2, **options)[0]

    sources = [source() for _ in range(3)]
    assert list(parts_of(sources, 17)) == list(parts_of([source()], 17))
    assert sources[0]._batcher._by_chunk == (kind == "many chunks")


def test_parts_of_images_have_one_readers_crops(tmp_path):
    image = pytest.importorskip("PIL.Image")
    image.fromarray(np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "map").write_text(f"{tmp_path / 'a.png'}\t0\n" * 7)
    transforms = [C.io.transforms.crop("randomside", side_ratio=0.5), C.io.transforms.scale(4, 4, 3)]
    streams = C.io.StreamDefs(x=C.io.StreamDef("image", transforms=transforms), y=C.io.StreamDef("label", 1))

    def images(workers, rank):
        source = C.io.MinibatchSource(C.io.ImageDeserializer(str(tmp_path / "map"), streams))
        return source._next_part(7, workers, rank)[source.streams.x].asarray()

    np.testing.assert_array_equal(np.concatenate([images(3, rank) for rank in range(3)]), images(1, 0))
