import contextlib
import struct
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from speech_files import binary_mlf_bytes, compressed_htk_bytes, htk_bytes, lattice_bytes, write_corpus

from cntkpy import io
from cntkpy._formats.speech import labels as label_format
from cntkpy._formats.speech.lattices import parse_lattice

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_corpus([5, 3, 1, 4])


def features(name="x", **given):
    return io.HTKFeatureDeserializer({name: io.StreamDef(**{"shape": 2, "scp": "all.scp"} | given)})


def labels(mlf="all.mlf", states="states", shape=3, **given):
    return io.HTKMLFDeserializer(states, {"y": io.StreamDef(shape=shape, mlf=mlf)}, **given)


def binary_labels():
    return io.HTKMLFBinaryDeserializer({"y": io.StreamDef(shape=3, mlf="all.bin")})


def minibatches(*deserializers, size=1000, **given):
    source = io.MinibatchSource(deserializers, **{"randomize": False, "max_sweeps": 1} | given)
    while minibatch := source.next_minibatch(size):
        yield {info.name: data.data.samples for info, data in minibatch.items()}


def sweep(*deserializers, **given):
    batches = list(minibatches(*deserializers, **given))
    return {name: np.concatenate([batch[name].dense() for batch in batches]) for name in batches[0]}


def test_utterances_meet_their_labels_by_key(frames):
    (batch,) = minibatches(features(), labels())
    assert batch["x"].lengths.tolist() == batch["y"].lengths.tolist() == [5, 3, 1, 4]
    np.testing.assert_array_equal(batch["x"].rows, frames)
    np.testing.assert_array_equal(batch["y"].dense(), np.eye(3)[np.arange(13) // 2 % 3])


@pytest.mark.parametrize("mode", [{}, {"frame_mode": True}, {"truncation_length": 2}])
@pytest.mark.parametrize(("given", "left", "right"), [({"context": (1, 3)}, 1, 3), ({"shape": 10}, 2, 2), ({}, 0, 0)])
def test_context_repeats_the_edges_in_every_mode(frames, mode, given, left, right):
    Path("one.scp").write_text("".join(f"{key}=all.htk[{key},{key}]\n" for key in range(4)))
    speaker = features("v", scp="one.scp", broadcast=True)
    data = sweep(features(**given), speaker, labels(), size=5, randomize=True, **mode)
    own = data["x"][:, 2 * left].astype(int)
    assert sorted(own) == list(range(13))
    starts = np.array([0, 5, 8, 9, 13])
    utterance = starts.searchsorted(own, "right") - 1
    window = np.clip(
        own[:, None] + np.arange(-left, right + 1), starts[utterance, None], starts[utterance + 1, None] - 1
    )
    np.testing.assert_array_equal(data["x"], frames[window].reshape(13, -1))
    np.testing.assert_array_equal(data["v"], frames[utterance])
    np.testing.assert_array_equal(data["y"].argmax(axis=1), own // 2 % 3)


@pytest.mark.parametrize(
    ("frame_mode", "size", "recorded"),
    [
        (False, 2500, [46872, 18921, 44732, 187805, 32800, 189912]),
        (True, 8, [80174, 212092, 217383, 257345, 903, 217285, 44703, 247199]),
    ],
)
def test_the_shuffled_order_over_several_chunks_is_that_of_cntk(frame_mode, size, recorded):
    write_corpus([1 + (7 * i * i + 3 * i) % 700 for i in range(900)])
    batch = next(
        minibatches(features(), size=size, randomize=True, randomization_window_in_chunks=2, frame_mode=frame_mode)
    )
    assert [sequence[0, 0] for sequence in batch["x"].sequences()] == recorded


def test_byte_orders_compression_and_whole_files():
    Path("sub").mkdir()
    Path("sub/little (1).fb").write_bytes(htk_bytes([[1.5, 2], [3, 4]], "<", kind=7 | 0x100))
    Path("sub/packed.mfc").write_bytes(compressed_htk_bytes([[0, 0], [10, -8], [6, 4]], [2, 4], [2, -4]))
    Path("sub/list").write_text(".../little (1).fb\nb = ...\\packed.mfc[1, 2]\nc=all.htk[3,3]")
    assert sweep(features(scp=Path("sub/list")))["x"].tolist() == [[1.5, 2], [3, 4], [6, -3], [4, 0], [3, -3]]


def test_a_source_outlives_a_change_of_directory(frames, monkeypatch):
    source = io.MinibatchSource(features(), randomize=False)
    monkeypatch.chdir("..")
    np.testing.assert_array_equal(source.next_minibatch(5)[source.streams.x].asarray()[0], frames[:5])


@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \t\n\n"])
def test_files_as_people_save_them(line_end, monkeypatch):
    expected = sweep(features(), labels())
    for name in "all.scp", "all.mlf", "states":
        text = Path(name).read_text().replace(" ", "\t").replace("\n", line_end).rstrip()
        Path(name).write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setattr(label_format, "_BLOCK_BYTES", 7)
    np.testing.assert_equal(sweep(features(), labels()), expected)


def test_times_empty_segments_extra_columns_and_several_files():
    Path("all.scp").write_text("a.b/u.mfc=all.htk[0,2]\nv=all.htk[3,4]\n")
    Path("1.mlf").write_text('#!MLF!#\n"a.b/u"\n0 199999 b -1.5 x\n199999 199999 a\n199999 3e5 c\n.\n"empty"\n.\n')
    Path("2.mlf").write_text('#!MLF!#\n"*/v.rec"\n0 1 a\n1 2 a\n.\n')
    data = sweep(features(), labels(["1.mlf", Path("2.mlf")], phoneBoundaries=True))
    assert data["y"].tolist() == [[0, 2, 0], [0, 1, 0], [0, 0, 2], [2, 0, 0], [2, 0, 0]]


def test_without_a_state_list_the_fourth_column_is_the_class():
    Path("all.scp").write_text("u=all.htk[0,1]")
    Path("all.mlf").write_text('#!MLF!#\n"u"\n0 1 x 2\n1 2 y 0\n.')
    assert sweep(features(), labels(states=None))["y"].argmax(axis=1).tolist() == [2, 0]


@pytest.mark.parametrize("version", [1, 2])
def test_binary_labels(version):
    Path("all.scp").write_text("7=all.htk[0,2]\n1=all.htk[3,3]")
    Path("all.bin").write_bytes(binary_mlf_bytes({"1": [(1, 1)], "7": [(2, 2), (1, 0), (0, 1)]}, version))
    assert sweep(features(), binary_labels())["y"].argmax(axis=1).tolist() == [2, 2, 0, 1]


def test_lattices_arrive_as_their_bytes():
    Path("all.scp").write_text("b=all.htk[0,2]\na=all.htk[3,3]")
    Path("l.lats").write_bytes(b"abcdefgh\xff\xff\x80\x7fm")
    Path("l.toc").write_text("b=l.lats[8]\na=[2]\n")
    Path("index").write_text("l.toc\n")
    (batch,) = minibatches(features(), io.LatticeDeserializer("index", {"z": io.StreamDef()}))
    assert [each.tobytes() for each in batch["z"].sequences()] == [b"\xff\xff\x80\x7fm\0\0\0", b"cdefgh\0\0"]


def test_long_and_repeated_utterances_are_dropped_with_a_warning():
    with pytest.warns(io.DataWarning, match="dropped 2 utterances, such as '0': they are over 3 frames"):
        assert sweep(features(max_sequence_length=3))["x"][:, 0].tolist() == [5, 6, 7, 8]
    Path("all.scp").write_text("a.1=all.htk[0,0]\nb=all.htk[1,1]\na.2=all.htk[2,2]")
    with pytest.warns(io.DataWarning, match="dropped 2 utterances, such as 'a': their keys are repeated"):
        assert sweep(features())["x"].tolist() == [[1, -1]]


def test_no_utterance_is_too_long_by_default():
    write_corpus([70000])
    assert len(sweep(features())["x"]) == 70000


HEAD = '#!MLF!#\n"0"\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("all.mlf", HEAD + "0 5 d\n.", "all.mlf, line 3: the state is not in the state list: '0 5 d'"),
        ("all.mlf", HEAD + "1 5 a\n.", "line 3: the segment starts at frame 1, where 0"),
        ("all.mlf", HEAD + "0 2 a\r\n3 5 a\n.", "line 4: the segment starts at frame 3, where 2"),
        ("all.mlf", HEAD + "0 5\n.", "line 3: expected 'start end state'"),
        ("all.mlf", HEAD + '0 5 a\n"1"\n', "line 4: .*a dot to end"),
        ("all.mlf", HEAD + "0 5 a\n", "cut short"),
        ("all.mlf", HEAD + "0 1e14 a\n.", "limit of 4,194,304 frames"),
        ("all.mlf", '"0"\n0 5 a\n.', "line 1: expected the header"),
        ("all.mlf", "#!MLF!#\n0.lab\n", "line 2: .*name in quotes"),
        ("all.mlf", HEAD.encode("utf-16"), "UTF-16"),
        ("all.mlf", HEAD + '0 4 a\n.\n"1"\n0 3 a\n.\n"2"\n0 1 a\n.\n"3"\n0 4 a\n.', "sequence 0 has 4 samples, not 5"),
        ("states", "a\nb\nd\nc", "class 3 is outside the dimension 3"),
        ("states", "a\nb\na", "states, line 3: 'a' is listed twice"),
        ("all.scp", "\nu=all.htk[0,13]", "all.scp, line 2: frames 0 to 13 are not among the 13"),
        ("all.scp", "u=all.htk[3,2]", "frames 3 to 2"),
        ("all.scp", "u=all.htk[1;2]", r"expected name=file\[first,last\]"),
        ("all.scp", "u=gone.htk[0,1]", "line 1: .*gone.htk"),
        pytest.param("all.scp", "k" * 1001 + "=all.htk", "limit of 1000 characters", id="long key"),
        ("all.scp", "\n", "lists no utterances"),
        ("all.htk", htk_bytes(np.ones((13, 2)))[:-1], "cut short"),
        ("all.htk", htk_bytes(np.ones((13, 2)), kind=0), "kind 0"),
        ("all.htk", struct.pack(">iiHH", 2**31 - 1, 100000, 65532, 9), "cut short"),
        ("all.htk", compressed_htk_bytes(np.ones((13, 2)), [0, 1], [0, 0]), "compression factors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_by_name(name, content, message):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(io.DataError, match=message):
        sweep(features(), labels(), frame_mode=True)


@pytest.mark.parametrize(
    ("deserializers", "message"),
    [
        (lambda: [features(shape=6, context=(1, 1))], r"x\.dim: is 6, but the frames in all.scp have 2"),
        (lambda: [features(shape=4)], "odd multiple"),
        (lambda: [features(context=(0, 900))], "limit of 500"),
        (lambda: [features(broadcast=True)], "must follow"),
        (lambda: [features(), features("v", broadcast=True)], "not 1 to broadcast"),
        (lambda: [features(scp=None)], "needs scp="),
        (lambda: [features(field="f")], "cannot have a field"),
        (lambda: [labels()], "must follow the features"),
        (lambda: [features(), labels(phoneBoundaries=True)], "exclude each other"),
    ],
)
def test_bad_settings(deserializers, message):
    with pytest.raises(ValueError, match=message):
        sweep(*deserializers(), frame_mode=True)


def mutations(data):
    edits = st.lists(st.tuples(st.integers(0, len(data)), st.integers(0, 4), st.binary(max_size=4)), max_size=3)

    def mutate(changes):
        changed = bytearray(data)
        for place, count, replacement in changes:
            changed[place : place + count] = replacement if count % 2 else replacement.ljust(count, b"\xff")[:count]
        return bytes(changed)

    return edits.map(mutate) | st.binary(max_size=40) | st.integers(0, len(data)).map(lambda end: data[:end])


@in_one_folder
@given(mutations(htk_bytes([[1, 2], [3, 4]])) | mutations(compressed_htk_bytes([[1, 2]], [3, 4], [5, 6])))
def test_any_feature_file_gives_its_own_numbers_or_an_error(data):
    Path("any.htk").write_bytes(data)
    Path("all.scp").write_text("any.htk")
    try:
        rows = sweep(features())["x"]
    except ValueError:
        return
    order = ">" if data[4:8] <= data[7:3:-1] else "<"
    count, _, _, kind = struct.unpack_from(order + "iiHH", data)
    if kind & 0x400:
        scale, bias = np.frombuffer(data, order + "f4", 4, 12).reshape(2, 2)
        expected = (np.frombuffer(data, order + "i2", 2 * count - 8, 28).reshape(-1, 2) + bias) / scale
    else:
        expected = np.frombuffer(data, order + "f4", 2 * count, 12).reshape(-1, 2)
    assert rows.tobytes() == expected.astype(np.float32).tobytes()


VALID = {
    "all.scp": b"0.mfc=all.htk[0,4]\n1=all.htk[5,7]\n",
    "all.mlf": b'#!MLF!#\n"0.lab"\n0 200000 a\n200000 500000 c\n.\n"*/1"\n0 3 b\n.\n',
    "all.bin": binary_mlf_bytes({"0": [(0, 2), (2, 3)], "1": [(1, 3)]}, 2),
}


@pytest.mark.parametrize("name", VALID)
@in_one_folder
@given(st.data())
def test_any_list_or_label_file_gives_matching_frames_or_an_error(name, data):
    for each, content in VALID.items():
        Path(each).write_bytes(data.draw(mutations(content)) if each == name else content)
    with warnings.catch_warnings(action="ignore", category=io.DataWarning):
        try:
            read = sweep(features(), binary_labels() if name == "all.bin" else labels(), frame_mode=True)
        except io.DataError as error:
            assert "all." in str(error)
            return
    assert set(read["x"][:, 0]) <= set(range(13))
    assert read["y"].sum(axis=1).tolist() == [1] * len(read["x"])


NODES = [0, 4, 4, 9, 9]
EDGES = [
    (0, 1, -5.5, -1, [(1, 3), (0, 1)]),
    (0, 2, -5.5, -1, [(1, 3), (0, 1)]),
    (1, 3, -7, 0.5, [(2, 2), (1, 3)]),
    (2, 3, -8, -2, [(0, 5)]),
    (3, 4, 0, 0, []),
]


@pytest.mark.parametrize(("version", "acoustic"), [(1, True), (2, True), (2, False)])
def test_both_lattice_versions(version, acoustic):
    lattice = parse_lattice(lattice_bytes(version, NODES, EDGES, acoustic=acoustic) + b"next")
    assert (lattice.num_frames, lattice.language_weight, lattice.word_penalty, lattice.frame_duration) == (
        9,
        14,
        -2,
        0.01,
    )
    assert lattice.node_frames.tolist() == NODES
    alignments = np.split(np.stack([lattice.units, lattice.durations], 1), lattice.offsets[1:-1])
    columns = lattice.starts, lattice.ends, lattice.acoustic_scores, lattice.language_scores
    found = zip(*columns, [list(map(tuple, each)) for each in alignments], strict=True)
    assert list(found) == [(start, end, score * acoustic, *rest) for start, end, score, *rest in EDGES]


@settings(max_examples=400)
@given(mutations(lattice_bytes(1, NODES, EDGES)) | mutations(lattice_bytes(2, NODES, EDGES)))
def test_any_lattice_is_consistent_or_refused(data):
    with contextlib.suppress(ValueError):
        lattice = parse_lattice(data)
        spans = lattice.node_frames[lattice.ends] - lattice.node_frames[lattice.starts]
        assert len(lattice.units) == lattice.offsets[-1]
        assert all(
            part.sum() <= span
            for part, span in zip(np.split(lattice.durations, lattice.offsets[1:]), spans, strict=False)
        )


def test_the_an4_labels(shared_data):
    folder = shared_data / "htk"
    Path("Features").mkdir()
    Path("Features/000000000.chunk").write_bytes(htk_bytes(np.arange(252734)[:, None]))
    with warnings.catch_warnings(action="ignore", category=io.DataWarning):
        data = sweep(
            features(shape=1, scp=folder / "glob_0000.scp"),
            labels(folder / "glob_0000.mlf", folder / "state.list", 132),
            frame_mode=True,
            size=100000,
        )
    states = (folder / "state.list").read_text().split()
    by_key = {}
    for line in (folder / "glob_0000.mlf").read_text().splitlines()[1:]:
        if line.startswith('"'):
            own = by_key[line[1:-5]] = []
        elif line != ".":
            start, end, state = line.split()[:3]
            own += [states.index(state)] * round((int(end) - int(start)) / 1e5)
    keys = [line.split(".mfc")[0] for line in (folder / "glob_0000.scp").read_text().splitlines()]
    np.testing.assert_array_equal(data["x"][:, 0], np.arange(252734))
    assert data["y"].argmax(axis=1).tolist() == [state for key in keys for state in by_key[key]]
