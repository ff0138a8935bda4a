from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntkpy as C
from cntkpy import io

LENGTHS = [5, 2, 7, 1, 3]
TEXT = "file = data.ctf; input = [ x = [ dim = 1; format = dense ]; y = [ alias = w; dim = 20; format = sparse ] ]\n"
IN_ORDER = TEXT + "randomize = false\n"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Samples are numbered in order; y has one sample in each sequence."""
    monkeypatch.chdir(tmp_path)
    numbers = iter(range(18))
    lines = [
        f"{key} |x {next(numbers)}" + ("" if step else f" |w {key}:1")
        for key, length in enumerate(LENGTHS)
        for step in range(length)
    ]
    Path("data.ctf").write_text("\n".join(lines) + "\n")


def ids(reader, name="x"):
    return [[each.id for each in minibatch[name].layout.sequences] for minibatch in reader.minibatches()]


def epoch(reader, *arguments):
    reader.start_minibatch_loop(*arguments)
    return ids(reader)


def test_epochs_are_stretches_of_the_timeline_in_any_order():
    reader = io.DataReader(IN_ORDER)
    assert epoch(reader, 100, 1, 12) == [[3, 4], [0, 1]]
    assert reader.get_current_sample_position() == 25
    assert epoch(reader, 7, 0, 12) == [[0, 1], [2]]
    assert epoch(reader, 100, 9, 1) == []
    assert epoch(reader, 8, 3) == [[0, 1], [2, 3], [4]]
    assert reader.get_current_sample_position() == 72
    assert not reader.get_minibatch({})
    assert (reader.is_legacy_reader(), reader.data_end(), reader.supports_distributed_mb_read()) == (False, False, True)


def test_the_seed_and_the_order_are_those_of_a_minibatch_source():
    streams = {"x": io.StreamDef(shape=1)}
    source = io.MinibatchSource(io.CTFDeserializer("data.ctf", streams), randomization_seed=4)
    expected = source.next_minibatch(18)[source.streams.x].data.samples.rows
    seeded, later = io.DataReader(TEXT), io.DataReader(TEXT + "randomizationSeed = 1")
    seeded.start_minibatch_loop(18, 0)
    seeded.set_random_seed(4)
    for reader, number in (seeded, 0), (later, 3):
        reader.start_minibatch_loop(18, number)
        np.testing.assert_array_equal(next(reader.minibatches())["x"].data.samples.rows, expected)


@pytest.mark.parametrize(
    ("config", "shares"),
    [
        (IN_ORDER, [[[0], [2], [4]], [[1], [], [3]]]),
        (
            f"randomize = none; deserializers = ([ type = CNTKTextFormatDeserializer; {TEXT} ])",
            [[[0], [2], [4]], [[1, 3]]],
        ),
    ],
)
def test_workers_pass_the_same_samples_or_fill_their_shares(config, shares):
    for rank, share in enumerate(shares):
        reader = io.DataReader(config)
        reader.start_distributed_minibatch_loop(7, 0, rank, 2)
        assert ids(reader, "y") == share


def test_each_stream_has_its_layout_and_matrix():
    reader = io.DataReader({"reader": IN_ORDER, "precision": "double"})
    reader.start_minibatch_loop(18, 0)
    inputs = {"x": io.StreamInput((1, 1), np.float64), "y": None}
    assert reader.get_minibatch(inputs) is True
    x, y = inputs.values()
    assert x.layout.sequences == [(0, 0, 0, 5), (1, 0, 5, 7), (2, 1, 0, 7), (3, 2, 0, 1), (4, 2, 1, 4)]
    assert x.matrix.reshape(7, 3).T.tolist() == [[*range(7)], [*range(7, 14)], [14, 15, 16, 17, 0, 0, 0]]
    assert np.flatnonzero(x.layout.gaps).tolist() == [14, 17, 20]
    np.testing.assert_array_equal(y.matrix.toarray(), np.eye(5, 20))
    reader.copy_mb_layout_to(layout := io.MBLayout())
    assert (layout.sequences, layout.num_samples) == (x.layout.sequences, 18)
    assert reader.get_num_parallel_sequences_for_fixing_bptt_mode() == 3


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30))
def test_packing_takes_the_first_lane_with_room(lengths):
    used, expected = [0] * len(lengths), []
    for number, length in enumerate(lengths):
        lane = next(lane for lane, steps in enumerate(used) if steps + length <= max(lengths))
        expected.append((number, lane, used[lane], used[lane] + length))
        used[lane] += length
    layout = io.MBLayout(lengths)
    assert (layout.sequences, layout.num_parallel_sequences) == (expected, np.count_nonzero(used))


def test_truncated_sequences_reach_beyond_the_minibatch():
    block = {"type": "CNTKTextFormatDeserializer", "file": "data.ctf", "input": {"x": {"dim": 1, "format": "dense"}}}
    reader = io.DataReader({"deserializers": [block], "randomize": False, "truncated": True, "truncationLength": 3})
    reader.start_minibatch_loop(7, 0)
    streams = [minibatch["x"] for minibatch in reader.minibatches()]
    lanes = [[[0, 1, 2], [5, 6, 7]], [[3, 4, 14], [8, 9, 10]], [[15, 16, 17], [11, 12, 13]]]
    assert [stream.matrix.reshape(3, 2).T.tolist() for stream in streams] == lanes
    assert streams[1].layout.sequences == [(0, 0, -3, 2), (3, 0, 2, 3), (2, 1, -1, 6)]
    assert streams[1].data.mask[:, 0].tolist() == [1, 2, 1]


def test_the_text_reader_leaves_sequences_whole_without_a_truncation_length():
    assert epoch(io.DataReader(IN_ORDER + "truncated"), 3, 0) == [[0], [1], [2], [3], [4]]


def test_minibatches_feed_a_network_and_carry_its_state():
    block = "type = CNTKTextFormatDeserializer; file = data.ctf; input = [ x = [ dim = 1; format = dense ] ]"
    reader = io.DataReader(f"randomize = false; truncated; truncationLength = 3; deserializers = [ {block} ]")
    x = C.sequence.input_variable(1)
    total = C.layers.Recurrence(C.plus)(x)
    reader.start_minibatch_loop(3, 0)
    sums = [piece for minibatch in reader.minibatches() for piece in total.eval({x: minibatch["x"]})]
    expected = [np.cumsum(sequence) for sequence in np.split(np.arange(18), np.cumsum(LENGTHS))]
    np.testing.assert_array_equal(np.concatenate(sums, axis=None), np.concatenate(expected))


def test_a_loop_over_some_streams():
    reader = io.DataReader(IN_ORDER)
    reader.start_minibatch_loop(5, 0, streams=["y"])
    assert list(next(reader.minibatches())) == ["y"]
    with pytest.raises(ValueError, match=r"no stream 'x' among \['y'\]"):
        reader.get_minibatch({"x": None})


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"z": None}, ValueError, "no stream 'z'"),
        ({"x": io.StreamInput(2)}, ValueError, r"1 values a sample, not shape \(2,\)"),
        ({"x": io.StreamInput(dtype=np.float64)}, TypeError, "is float32, not float64"),
        ({"x": np.ones(3)}, TypeError, "must be a StreamInput"),
    ],
)
def test_refused_inputs_cost_no_data(inputs, error, message):
    reader = io.DataReader(IN_ORDER)
    reader.start_minibatch_loop(100, 0)
    with pytest.raises(error, match=message):
        reader.get_minibatch(inputs)
    assert ids(reader) == [[0, 1, 2, 3, 4]]


def test_streams_that_share_a_layout_must_agree():
    reader, layout = io.DataReader(IN_ORDER), io.MBLayout()
    reader.start_minibatch_loop(100, 0)
    with pytest.raises(io.DataError, match="'x' and 'y' share a layout"):
        reader.get_minibatch({name: io.StreamInput(layout=layout) for name in "xy"})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda reader: reader.get_minibatch({}), RuntimeError, "start_minibatch_loop first"),
        (lambda reader: reader.start_minibatch_loop(0, 0), ValueError, "minibatch size"),
        (lambda reader: reader.start_minibatch_loop(1, 0, 0), ValueError, "requested_epoch_samples"),
        (lambda reader: reader.start_minibatch_loop(1, -1), ValueError, "epoch"),
        (lambda reader: reader.start_minibatch_loop(1, 2**62), ValueError, "past the last position"),
        (lambda reader: reader.start_minibatch_loop(1, 0, streams=["z"]), ValueError, "no stream 'z'"),
        (lambda reader: reader.start_distributed_minibatch_loop(1, 0, 2, 2), ValueError, "no partition 2"),
        (lambda reader: reader.get_label_mapping("y"), NotImplementedError, "label mapping for 'y'"),
        (lambda reader: reader.get_hmm_data(), NotImplementedError, "get_hmm_data"),
        (lambda reader: reader.get_data("x", 2, np.zeros(6, np.float32)), ValueError, "at least 7 values"),
        (lambda reader: reader.destroy() or reader.data_end(), RuntimeError, "destroyed"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(io.DataReader(IN_ORDER))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("readerType = os.system", "r.cntk, line 2: readerType: expected one of CNTKTextFormatReader"),
        ("precision = half", "line 2: precision: expected one of float, double"),
        ("input = [ x = [ dim = 1.5 ] ]", r"line 2: input\.x\.dim: expected a whole number"),
        ("input = [ z = [ dim = 1 ] ]", r"line 2: input\.z: format is missing"),
        ("randomize = maybe", "randomize: expected true or false"),
        ("sampleBasedRandomizationWindow", "needs a randomizationWindow"),
        ("frameMode; truncated; truncationLength = 2", "exclude each other"),
        ("deserializers = (); truncated", "truncationLength is missing"),
        ("frameMode", "sequences of one sample"),
        ("deserializers = ([ type = Other ])", r"deserializers\[0\]\.type: expected one of"),
        ("readers = a:a; a = []", "different names"),
    ],
)
def test_bad_configs(extra, message):
    Path("r.cntk").write_text(TEXT + extra)
    with pytest.raises(ValueError, match=message):
        io.DataReader("r.cntk")


def test_get_data_reads_in_file_order_and_leaves_the_loop_alone():
    reader = io.DataReader(TEXT + "chunkSizeInBytes = 20; randomizationWindow = 2")
    expected = epoch(reader, 4, 0)
    reader.start_minibatch_loop(4, 0)
    next(reader.minibatches())
    rows, size, more = reader.get_data("x", 2, record_start=1)
    assert (rows.ravel().tolist(), size, more) == ([*range(5, 14)], 36, True)
    buffer = np.full(50, -1, np.float32)
    assert reader.get_data("y", 9, buffer, 3)[1:] == (160, False)
    assert buffer.tolist() == [*np.eye(20)[3:5].ravel(), *[-1] * 10]
    assert reader.get_data("y", 1, record_start=5).data.shape == (0, 20)
    assert ids(reader) == expected[1:]


def test_the_binary_reader_and_deserializer_objects():
    with io.CBFWriter("data.cbf", [io.StreamInformation("stored", 0, "dense", np.float64, 1)]) as writer:
        writer.write({"stored": [np.ones((length, 1)) for length in LENGTHS]})
    binary = io.DataReader("readerType = CNTKBinaryReader; file = data.cbf; input = [ x = [ alias = stored ] ]")
    composite = io.DataReader({"deserializers": [io.CBFDeserializer("data.cbf", {"x": io.StreamDef("stored")})]})
    assert epoch(binary, 8, 1) == epoch(composite, 8, 1) == epoch(io.DataReader(TEXT), 8, 1)
    assert binary.stream_infos()[0].dtype == np.float32


class Scripted(io.DataReaderBase):
    """Two minibatches of as many sequences as it is told, with beam search and two passes."""

    def __init__(self, config):
        super().__init__(config)
        self.calls, self.name = [], str(config["stream"])

    def start_minibatch_loop(self, mb_size, epoch, requested_epoch_samples, streams):
        self.calls.append((mb_size, epoch, requested_epoch_samples, streams, self.seed))
        self.left, self.derivative = 2, 0

    def put(self, inputs, value):
        rows = np.full((self.get_num_parallel_sequences_for_fixing_bptt_mode(), 1), value)
        inputs.setdefault(self.name, io.StreamInput()).fill(C.Value(rows))
        return True

    def get_minibatch(self, inputs):
        self.left -= 1
        return self.left >= 0 and self.put(inputs, self.derivative)

    def get_num_parallel_sequences_for_fixing_bptt_mode(self):
        return self.config.get("lanes", self.requested_num_parallel_sequences).as_int()

    def init_proposals(self, inputs):
        self.put(inputs, -1)

    def get_proposal_obs(self, inputs, tidx, history):
        return self.put(inputs, history[tidx])

    def get_frame(self, inputs, tidx, history):
        return self.put(inputs, tidx)

    def get_minibatch_copy(self, utt_info, inputs, layout):
        utt_info.append([("first", 1)])
        layout.copy_from(io.MBLayout([1]))
        return self.put(inputs, 3)

    def set_net_output(self, utt_info, outputs, layout):
        self.derivative = outputs.sum() * layout.num_samples
        return True

    def destroy(self):
        self.calls.append("destroyed")


def combined(extra=""):
    config = f"readers = text:own; text = [ {IN_ORDER} ]; own = [ readerType = scripted; stream = s; {extra} ]"
    return io.DataReader(config, reader_types={"Scripted": Scripted})


def test_combined_readers_run_in_step():
    reader = combined()
    own = reader.readers[1]
    reader.set_random_seed(9)
    reader.start_distributed_minibatch_loop(8, 0, 0, 1)
    assert [(sorted(each), len(each["s"].matrix)) for each in reader.minibatches()] == [
        (["s", "x", "y"], n) for n in (2, 2)
    ]
    assert (reader.is_legacy_reader(), reader.supports_distributed_mb_read()) == (True, False)
    assert (reader.can_read_for("y"), reader.can_read_for("z")) == (True, False)
    with pytest.raises(NotImplementedError, match="only subset 0 of 1"):
        reader.start_distributed_minibatch_loop(8, 0, 1, 2)
    reader.destroy()
    assert own.calls == [(8, 0, io.REQUEST_DATA_SIZE, None, 9), "destroyed"]


def test_combined_readers_must_agree_on_lanes_and_fill_every_input():
    for extra, inputs, message in (
        ("lanes = 5", {}, "5 parallel sequences, but the first reader 2"),
        ("", {"z": None}, "'z'"),
    ):
        reader = combined(extra)
        reader.start_minibatch_loop(8, 0)
        with pytest.raises(ValueError, match=message):
            reader.get_minibatch(inputs)


def test_beam_search_hooks_are_forwarded():
    reader, inputs = io.DataReader({"readerType": Scripted, "stream": "s", "nbrUttsInEachRecurrentIter": "2:3"}), {}
    reader.init_proposals(inputs)
    assert inputs["s"].matrix.ravel().tolist() == [-1, -1]
    reader.start_minibatch_loop(1, 5)
    assert reader.get_proposal_obs(inputs, 1, [4, 7])
    assert inputs["s"].matrix.ravel().tolist() == [7, 7, 7]
    assert reader.get_frame(inputs, 2, [])
    assert inputs["s"].matrix[0] == 2
    assert not combined().get_proposal_obs({}, 0, [1])


def test_two_pass_hooks_are_forwarded():
    reader, utterances, inputs, layout = combined(), [], {}, io.MBLayout()
    reader.start_minibatch_loop(1, 0)
    assert reader.get_minibatch_copy(utterances, inputs, layout)
    assert reader.set_net_output(utterances, inputs["s"].matrix * 2, layout)
    assert (utterances, next(reader.minibatches())["s"].matrix.item()) == ([[("first", 1)]], 6)
    plain = io.DataReader(TEXT)
    assert not plain.get_minibatch_copy([], {}, layout)
    assert not plain.set_net_output([], None, layout)


MANY = "F1 1, F2 10, F3 100, F4 1000, L1 1, L2 10, L3 100"
THREE = "F0 2 sparse, F1 20 sparse, F2 200 sparse"


@pytest.mark.parametrize(
    ("control", "file", "streams", "shuffled", "samples", "size", "epochs"),
    [
        ("Simple_dense", "", "F 2, L 2", False, 1000, 250, 10),
        ("1x1_1_dense", "1x1_dense", "F 10000", True, 1, 1, 1),
        ("1x10_dense", "", "F0 10", True, 10, 10, 1),
        ("10x1_MI_1_dense", "10x1_MI_dense", MANY, True, 10, 1, 3),
        ("10x1_MI_2_dense", "10x1_MI_dense", MANY, True, 7, 3, 3),
        ("10x10_dense", "", "F0 5", False, 100, 100, 1),
        ("100x1_1_dense", "100x1_dense", "F 100, L 100", True, 10, 1, 10),
        ("100x1_2_dense", "100x1_dense", "F 100, L 100", True, 5, 3, 4),
        ("50x20_jagged_sequences_dense", "", "F0 3", False, 508, 508, 1),
        ("1x1_sparse", "", "F0 10000 sparse", True, 1, 1, 1),
        ("1x2_sparse", "", "F0 1000 sparse", True, 2, 2, 1),
        ("1x10_sparse", "", "F0 100 sparse", True, 10, 10, 1),
        ("10x10_sparse", "", "F0 100 sparse", False, 100, 100, 1),
        ("3x5_MI_sparse", "", THREE, False, 15, 15, 1),
        ("20x10_MI_jagged_samples_sparse", "", THREE, False, 200, 200, 1),
        ("50x20_jagged_sequences_sparse", "", "F0 100 sparse", False, 564, 564, 1),
        ("space_separated", "", "F1 15, F2 12, F3 1", True, 2, 2, 1),
        ("empty_samples", "", "F0 10, F1 10 sparse", False, 6, 6, 1),
        ("ref_data_with_escape_sequences", "", "F0 100 sparse, F1 3", False, 9, 9, 1),
        ("missing_trailing_newline", "", "features 1", True, 2, 2, 1),
        # CNTK counts the blank line as a faulty sample, so its sweep has 3 where ours has 2.
        ("blank_lines", "../invalid/contains_blank_lines", "features 1", False, 2, 3, 1),
    ],
)
@pytest.mark.filterwarnings("ignore::cntkpy.io.DataWarning")
def test_the_control_files_of_cntk(shared_data, control, file, streams, shuffled, samples, size, epochs):
    inputs = {
        name: {"dim": dim, "format": "sparse" if sparse else "dense"}
        for name, dim, *sparse in map(str.split, streams.split(","))
    }
    path = shared_data / f"ctf/unit/{file or control}.txt"
    reader = io.DataReader({"file": path, "input": inputs, "randomize": shuffled, "precision": "double"})
    expected = np.array((shared_data / f"ctf/control/{control}.txt").read_text().split(), float)
    np.testing.assert_allclose(listing(reader, size, samples, epochs), expected, rtol=5e-6)


def listing(reader, size, samples, epochs):
    """Each minibatch's streams, in the order of their matrices, without gaps."""
    values = []
    for number in range(epochs):
        reader.start_minibatch_loop(size, number, samples)
        for stream in (stream for minibatch in reader.minibatches() for stream in minibatch.values()):
            values.append((stream.matrix.toarray() if stream.data.is_sparse else stream.matrix)[~stream.layout.gaps])
    return np.concatenate(values, axis=None)


def test_joined_files_read_like_one(shared_data):
    def block(file, **dims):
        inputs = {name: {"dim": dim, "format": "dense"} for name, dim in dims.items()}
        return {"type": "CNTKTextFormatDeserializer", "file": shared_data / f"ctf/unit/{file}.txt", "input": inputs}

    joined = io.DataReader({"deserializers": [block("5x10_jagged", F0=10), block("5x5_jagged", F1=5)]})
    single = io.DataReader(block("5x10_and_5x5_jagged", F0=10, F1=5))
    np.testing.assert_array_equal(listing(joined, 20, 30, 3), listing(single, 20, 30, 3))
