import struct

import numpy as np
import pytest
import scipy.sparse as sp
from reading import read_all, sparse, text_file

from cntkpy import io

STREAMS = [
    io.StreamInformation("x", 0, "dense", np.float32, (2,)),
    io.StreamInformation("ÿ", 1, "sparse", np.float64, (5,)),
]
DATA = {"x": [[[1, 2], [3, 4]], [[5, 6]]], "ÿ": [[[0, 7, 0, 0, 8]], [[0, 0, 9, 0, 0]]]}


def packed(sizes=(2, 1), dense_count=2, entries=2, index=4, per_sample=2, dim=2, sequences=2, total=3, version=1):
    """DATA, byte by byte, with any of its numbers changed."""
    body = b"nib_ktnc" + struct.pack("<3I", version, *sizes)
    body += struct.pack("<I4fI2f", dense_count, 1, 2, 3, 4, 1, 5, 6)
    body += struct.pack("<Ii2d3i", 1, entries, 7, 8, 1, index, per_sample) + struct.pack("<Iid2i", 1, 1, 9, 2, 1)
    header = b"nib_ktnc" + struct.pack("<2I", 1, 2)
    header += struct.pack("<BI1sBI", 0, 1, b"x", 0, dim) + struct.pack("<BI2sBI", 1, 2, "ÿ".encode(), 1, 5)
    return body + header + struct.pack("<q2Iq", 12, sequences, total, len(body))


def test_reads_and_writes_the_layout(tmp_path):
    with io.CBFWriter(tmp_path / "data", STREAMS) as writer:
        writer.write(DATA)
    assert (tmp_path / "data").read_bytes() == packed()
    assert read_all(io.CBFDeserializer(tmp_path / "data")) == DATA
    assert io.MinibatchSource(io.CBFDeserializer(tmp_path / "data")).stream_infos() == STREAMS


def test_definitions_only_rename(tmp_path):
    (tmp_path / "data").write_bytes(packed())
    streams = io.StreamDefs(points=io.StreamDef("x", 99, True), unknown=io.StreamDef("z"))
    assert read_all(io.CBFDeserializer(tmp_path / "data", streams)) == {"points": DATA["x"], "ÿ": DATA["ÿ"]}


def test_sparse_samples_of_higher_rank_are_stored_flat(tmp_path):
    source = io.MinibatchSource(text_file(tmp_path, "0 |y 4:1\n0 |y 1:2\n", {"y": sparse((2, 3))}))
    minibatch = source.next_minibatch(1)
    assert minibatch[source["y"]].num_samples == 2
    assert minibatch[source["y"]].asarray().tolist() == [[[[0, 0, 0], [0, 1, 0]], [[0, 2, 0], [0, 0, 0]]]]
    with io.CBFWriter(tmp_path / "data", source.stream_infos()) as writer:
        writer.write(minibatch)
    assert read_all(io.CBFDeserializer(tmp_path / "data")) == {"y": [[[0, 0, 0, 0, 1, 0], [0, 2, 0, 0, 0, 0]]]}


def test_a_repeated_index_adds_up(tmp_path):
    (tmp_path / "data").write_bytes(packed(index=1))
    assert read_all(io.CBFDeserializer(tmp_path / "data"))["ÿ"][0] == [[0, 15, 0, 0, 0]]


NO_CHUNKS = b"nib_ktnc\1\0\0\0nib_ktnc" + struct.pack("<2IBI1sBIq", 0, 1, 0, 1, b"x", 0, 2, 12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated or damaged: it has only 0 bytes"),
        (packed()[:-9], "truncated or damaged"),
        (packed() + b"\n", "truncated or damaged"),
        (b"|x 1 2\n" * 20, "not a CBF file"),
        (packed(version=2), "version 2 is unknown"),
        (packed(dense_count=2**32 - 1), "sequence 0, stream 'x'.*4294967295 samples do not fit"),
        (packed(dense_count=1), "truncated or damaged"),
        (packed(entries=2**31 - 1), "sequence 0, stream 'ÿ'.*2147483647 non-zero values do not fit"),
        (packed(entries=-1), "-1 non-zero values do not fit"),
        (packed(per_sample=1), "do not add up to 2"),
        (packed(per_sample=-1), "do not add up to 2"),
        (packed(index=5), "of dimension 5: index 5 is outside"),
        (packed(index=-1), "index 4294967295|index -1"),
        (packed(dim=2**31 - 1), "samples do not fit"),
        (packed(dim=0), "dimension 0"),
        (packed(total=4), "do not agree with its total of 4"),
        (packed(sizes=(1, 2)), "sequence 1 has fewer samples than its stated size"),
        (packed(sequences=2**32 - 1), "cannot hold 4294967295 sequences"),
        (packed()[:12] + bytes(100) + packed()[112:], "truncated or damaged"),
        (NO_CHUNKS, "holds no sequences"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_refused(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(io.DataError, match=message):
        read_all(io.CBFDeserializer(tmp_path / "data"), randomize=True)


def test_ten_shuffled_sweeps_of_a_jagged_file(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 40, 600)
    with io.CBFWriter(tmp_path / "data", STREAMS[:1], chunk_size_in_bytes=2000) as writer:
        writer.write({"x": [np.full((length, 2), number) for number, length in enumerate(lengths)]})
    source = io.MinibatchSource(io.CBFDeserializer(tmp_path / "data"), max_sweeps=10, randomization_window_in_chunks=4)
    minibatches = [each[source["x"]] for each in iter(lambda: source.next_minibatch(4096), {})]
    assert sum(data.sweep_end for data in minibatches) == 10
    seen = np.concatenate([sequence[:, 0] for data in minibatches for sequence in data.as_sequences()])
    np.testing.assert_array_equal(np.bincount(seen.astype(int)), 10 * lengths)


def test_chunks_do_not_depend_on_how_the_data_is_handed_over(tmp_path):
    random = np.random.default_rng(1)
    x = [random.normal(size=(length, 2)) for length in random.integers(1, 9, 50)]
    y = [sp.random(length, 5, 0.3, "csr", random_state=length) for length in random.integers(1, 9, 50)]
    for step in (1, 7, 50):
        with io.CBFWriter(tmp_path / str(step), STREAMS, 500) as writer:
            for start in range(0, 50, step):
                writer.write({"x": x[start : start + step], "ÿ": y[start : start + step]})
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    expected = {"x": [np.float32(each).tolist() for each in x], "ÿ": [each.toarray().tolist() for each in y]}
    assert read_all(io.CBFDeserializer(tmp_path / "7")) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": DATA["x"]}, "no data for stream 'ÿ'"),
        (DATA | {"x": np.ones((2, 3))}, r"stream 'x': an array of shape \(2, 3\)"),
        (DATA | {"x": np.ones((3, 2))}, "same number of sequences"),
        (DATA | {"x": [np.ones((1, 2)), np.ones((0, 2))]}, "sequence 1 has no samples"),
        ({"x": [], "ÿ": []}, "no sequence was written"),
    ],
)
def test_a_failed_writer_leaves_the_old_file(tmp_path, data, message):
    (tmp_path / "data").write_text("old")
    with pytest.raises(ValueError, match=message), io.CBFWriter(tmp_path / "data", STREAMS) as writer:
        writer.write(data)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
