"""Flags, limits, warm starts and the binary format on CNTK's own data files."""

import numpy as np
import pytest
from reading import dense, read_all, sparse

from cntkpy import io

SIMPLE = {"features": dense(2), "labels": dense(2)}
TEST_SAMPLES, TRAINING_SAMPLES = 603, 10000
either_order = pytest.mark.parametrize("randomize", [False, True])


@pytest.fixture
def test_set(shared_data):
    return io.CTFDeserializer(shared_data / "ctf/SimpleDataTest_cntk_text.txt", [io.StreamConfiguration("features", 2)])


@pytest.fixture
def training_set(shared_data):
    return io.CTFDeserializer(shared_data / "ctf/SimpleDataTrain_cntk_text.txt", SIMPLE)


def check_minibatches(source, size, total):
    for start in range(0, total, size):
        stop = min(start + size, total)
        (data,) = source.next_minibatch(size).values()
        assert data.num_samples == data.num_sequences == stop - start
        assert data.sweep_end == (stop // TEST_SAMPLES > start // TEST_SAMPLES)
    assert source.next_minibatch(size) == source.next_minibatch(size) == {}


@either_order
@pytest.mark.parametrize(
    ("limit", "size"), [*((io.FULL_DATA_SWEEP, n) for n in (603, 1000, 100)), (100, 30), (2000, 500), (2412, 301)]
)
def test_max_samples_and_the_end_of_sweep_flag(test_set, randomize, limit, size):
    source = io.MinibatchSource(test_set, max_samples=limit, randomize=randomize)
    check_minibatches(source, size, TEST_SAMPLES if limit == io.FULL_DATA_SWEEP else limit)


@either_order
@pytest.mark.parametrize(("sweeps", "size"), [(2, 100), (2, 603), (2, 1000), (3, 30), (3, 500), (3, 301)])
def test_max_sweeps(test_set, randomize, sweeps, size):
    check_minibatches(io.MinibatchSource(test_set, max_sweeps=sweeps, randomize=randomize), size, sweeps * TEST_SAMPLES)


@either_order
@pytest.mark.parametrize("chunk_bytes", [1024, 32 << 20])
@pytest.mark.parametrize("warm_samples", [0, 100, 128])
def test_warm_start_then_two_workers(training_set, randomize, chunk_bytes, warm_samples):
    training_set["chunkSizeInBytes"] = chunk_bytes
    sources = [io.MinibatchSource(training_set, max_samples=TRAINING_SAMPLES, randomize=randomize) for _ in range(2)]
    features = sources[0].stream_info("features")
    seen = []
    for _ in range(0, warm_samples, 64):
        first, second = (source.next_minibatch(64)[features].asarray() for source in sources)
        np.testing.assert_array_equal(first, second)
        seen.append(first)
    for rank, source in enumerate(sources):
        own = [
            each[features].asarray() for each in iter(lambda s=source, r=rank: s.get_next_minibatch(0, 64, 2, r), {})
        ]
        assert all(len(each) == 32 for each in own[:-1])
        assert (not own) == (rank == 1 and randomize and chunk_bytes > 1024)
        seen += own
    assert sorted(np.concatenate(seen).tolist()) == sorted(read_all(training_set)["features"])


def test_binary_file_describes_its_streams(shared_data):
    source = io.MinibatchSource(io.CBFDeserializer(shared_data / "cbf/Simple_dense.bin"), randomize=False)
    described = {(info.name, info.storage_format, info.dtype.name, info.sample_shape) for info in source.stream_infos()}
    assert described == {("features", "dense", "float32", (2,)), ("labels", "dense", "float32", (2,))}


@either_order
@pytest.mark.parametrize(("samples", "size"), [(10, 10), (100, 10), (1000, 10), (1000, 100), (2000, 500), (21000, 999)])
def test_binary_and_text_twins_give_the_same_minibatches(shared_data, training_set, randomize, samples, size):
    text = io.MinibatchSource(training_set, randomize=randomize)
    binary = io.MinibatchSource(io.CBFDeserializer(shared_data / "cbf/Simple_dense.bin"), randomize=randomize)
    for _ in range(0, samples, size):
        expected, found = text.next_minibatch(size), binary.next_minibatch(size)
        for name in SIMPLE:
            ours, theirs = found[binary[name]], expected[text[name]]
            assert (ours.num_samples, ours.num_sequences, ours.sweep_end) == (size, size, theirs.sweep_end)
            np.testing.assert_array_equal(ours.asarray(), theirs.asarray())


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("10x10_dense", dense(5)),
        ("10x10_sparse", sparse(100)),
        ("50x20_jagged_sequences_dense", dense(3)),
        ("50x20_jagged_sequences_sparse", sparse(100)),
    ],
)
def test_binary_files_read_like_their_text_and_are_written_again_exactly(shared_data, tmp_path, name, stream):
    path = shared_data / f"cbf/{name}.bin"
    binary = read_all(io.CBFDeserializer(path))["features"]
    with np.errstate(over="ignore"):
        rounded = [np.float32(sequence).tolist() for sequence in binary]
    text = io.CTFDeserializer(path.with_suffix(".txt"), {"F0": stream})
    if np.isfinite(np.concatenate(rounded)).all():
        assert rounded == read_all(text)["F0"]
    else:
        with pytest.raises(io.DataError, match="too large for float32"):
            read_all(text)
    source = io.MinibatchSource(io.CBFDeserializer(path), randomize=False, max_sweeps=1)
    with io.CBFWriter(tmp_path / "copy", source.stream_infos()) as writer:
        while minibatch := source.next_minibatch(50):
            writer.write(minibatch)
    assert (tmp_path / "copy").read_bytes() == path.read_bytes()


def test_two_files_joined_read_like_one(shared_data):
    folder, streams = shared_data / "ctf/unit", {"F0": dense(10), "F1": dense(5)}
    parts = [io.CTFDeserializer(folder / f"5x{each.dim}_jagged.txt", {name: each}) for name, each in streams.items()]
    whole = io.CTFDeserializer(folder / "5x10_and_5x5_jagged.txt", streams)
    assert read_all(parts, randomize=True) == read_all(whole, randomize=True)


@pytest.mark.parametrize(
    ("name", "streams", "message"),
    [
        ("duplicate_inputs", {"F1": dense(1), "F2": dense(1)}, "line 1, stream 'F2': the field appears twice"),
        ("invalid_inputs", {"A": dense(1), "B": sparse(10)}, "line 2, stream 'B': index 10 is outside"),
    ],
)
def test_invalid_files_are_refused(shared_data, name, streams, message):
    with pytest.raises(io.DataError, match=message):
        read_all(io.CTFDeserializer(shared_data / f"ctf/invalid/{name}.txt", streams))


def test_atis(shared_data):
    streams = {"S0": sparse(943), "S1": sparse(26), "S2": sparse(129)}
    source = io.MinibatchSource(io.CTFDeserializer(shared_data / "atis/atis.train.ctf", streams), max_sweeps=1)
    counts = [(data.num_sequences, data.num_samples) for data in source.next_minibatch(10**6).values()]
    assert counts == [(4978, 66547), (4978, 4978), (4978, 66547)]
