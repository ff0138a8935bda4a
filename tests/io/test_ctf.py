import os

import numpy as np
import pytest
from reading import dense, numbers, read_all, sparse, text_file

from cntkpy import io
from cntkpy.io.corpus import ReadOptions

STREAMS = {"x": dense(2), "y": sparse(3)}
CLEAN = "7 |x 1 2 |y 0:1\n7 |x 3 4\n2 |x 5 6 |y 2:0.5\n"
CLEAN_DATA = {"x": [[[1, 2], [3, 4]], [[5, 6]]], "y": [[[1, 0, 0]], [[0, 0, 0.5]]]}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  \t"),
        CLEAN.replace(" |", "|"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\n", "\n\n \r\n"),
        CLEAN.replace("\n", "\n|# a comment\n"),
        CLEAN.replace("\n", " |# a bar: |# and ü\n"),
        CLEAN.replace("|x", "|# first |other ?! |xx 9 |x"),
        CLEAN.replace("\n7 ", "\n"),
        CLEAN.replace("\n7 ", "\n007 "),
        CLEAN.replace("\n2 ", "\n\ufeff2 "),
        CLEAN.replace("\n2 ", "\n2 |# only the id\n"),
        CLEAN.replace("7 ", "18446744073709551615 "),
        CLEAN.replace("|x 1 2 |y 0:1", "|y 0:1 |x 1 2"),
        CLEAN.replace("0:1", "2:0 0:3 0:-2"),
        "\n \n  " + CLEAN,
        "|# a title\n" + CLEAN,
        CLEAN.rstrip(),
        CLEAN + "\x1a",
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(tmp_path, text):
    assert read_all(text_file(tmp_path, text, STREAMS)) == CLEAN_DATA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("|x 1 2 |y\n|y |x 3", "line 2, stream 'x': expected 2 values, found 1;.* looks cut short"),
        ("|x 1 2 |y\n|x 3 4 |y 1:", "line 2, stream 'y': an index has no value.* looks cut short"),
        ("|y |x 1 2 3", "line 1, stream 'x': expected 2 values, found 3$"),
        ("|x 1 2 3 4 |y\n", "line 1, stream 'x': expected 2 values, found 4$"),
        ("|x 1 2 |y\n3 |x 1 2 |y\n", "line 2: it has a sequence id, but the first line has none.*skipSequenceIds"),
        ("|x 1 2 |y\r|x 3 4 |y\r", "line 1.*carriage return without a line feed"),
        ("1 |x 1 2 |y |# a\r2 |x 3 4 |y\r", "line 1.*carriage return without a line feed"),
        (CLEAN.encode("utf-16"), "is UTF-16; save it as UTF-8"),
        (b"\xfe\xff" + CLEAN.encode("utf-16-be"), "is UTF-16; save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "line 1: .*not UTF-16"),
        *((f"|x 1 {word} |y\n", f"line 1, stream 'x': '{word}' is not a finite") for word in ("nan", "inf", "-inf")),
        ("|x 1 1e40 |y\n", "'1e40' is too large for float32"),
        ("|x 1 2 |y 0:-1e999\n", "stream 'y': '-1e999' is too large"),
        *((f"|x {word} |y\n", f"'{word}' is not a number$") for word in ("1-2", "0x10", "1f", "1_000", "1e", "-", ".")),
        ("|x 1,5 2 |y\n", "'1,5' is not a number: write decimals with a point"),
        ("|x \u22121 2 |y\n", r"the character U\+2212"),
        ("|x 1\u00a02 |y\n", r"the character U\+00A0"),
        ("|x 0:1 |y\n", "stream 'x': the stream is dense, but '0:1' is a sparse"),
        ("|x 1 2 |y 1 0 0\n", "stream 'y': the stream is sparse, but '1' is a dense"),
        *((f"|x 1 2 |y {n}:1\n", f"index {n} is outside the dimension 3") for n in (3, -1, 2**32, 2**64)),
        ("|x 1 2 |y 1.0:1\n", "'1.0:1' is not index:value"),
        ("0 |x 1 2 |x 3 4 |y\n0 |y\n", "line 1, stream 'x': the field appears twice"),
        ("|x 1 2 |y |# not |y 1:1\n", "line 1, stream 'y': the field appears twice"),
        *((f"0 |x 1 2 |y\n{n} |x 1 2 |y\n", f"line 2: '{n}' is not a sequence id") for n in (-1, 1.5, "a", 2**64)),
        ("0 |x 1 2 |y\n 1 |x 1 2 |y\n", "line 2: the sequence id 1 is indented"),
        ("# title\n|x 1 2 |y\n", "line 1: '# title' has no field"),
        ("0 |x 1 2 |y\n1", "line 2: '1' has no field.*cut short"),
        ("\n\n0 |x 1 2 |y\n1 |x 1 2 |Y\n", "line 4, stream 'y': .*no sample of it; this line has 'x', 'Y'"),
        ("0 |x 1 2\n0 |y\n", r"line 1: none of the fields \['x', 'y'\] is on every line"),
        ("|x 1 2 | y\n", "line 1: a '|' has no field name"),
        ("", "holds no sequences"),
        ("\n|# nothing\n", "holds no sequences"),
    ],
)
def test_bad_files_are_refused_with_place_and_cause(tmp_path, text, message):
    with pytest.raises(io.DataError, match=message) as error:
        read_all(text_file(tmp_path, text, STREAMS))
    assert str(error.value).startswith(str(tmp_path / "data.ctf"))


def test_errors_name_the_line_in_any_chunk(tmp_path):
    text = "|f 1\n\n" * 500 + "|f oops\n"
    with pytest.raises(io.DataError, match=r"line 1001, stream 'x' \(field 'f'\): 'oops'"):
        read_all(text_file(tmp_path, text, {"x": io.StreamDef("f", 1)}, chunkSizeInBytes=100), randomize=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_are_rounded_as_python_rounds_them(tmp_path, dtype):
    random = np.random.default_rng(0)
    words = [
        "1e-3",
        "1E+3",
        "+1",
        "5.",
        "007",
        ".5",
        "-.5",
        "5.e2",
        "1e-50",
        "-0",
        "1e-999",
        "0e999",
        "3.4028235e38",
        "1e-45",
        "16777217",
        "1e-009",
    ]
    words += ["0." + "0" * 400 + "1e401", "1" + "0" * 400 + "e-400", "0.1234567890123456789012345"]
    for form in ("%g", "%r", "%.18e", "%.4f", "%.12f", "%d"):
        words += [form % x for x in (random.normal(size=2000) * 10.0 ** random.integers(-12, 12, 2000)).tolist()]
    corpus = text_file(tmp_path, f"|x {' '.join(words)}\n", {"x": dense(len(words))}).open(ReadOptions(np.dtype(dtype)))
    (samples,) = corpus.read(np.arange(1), None, 0)
    assert samples.rows.tobytes() == np.array([float(word) for word in words], dtype).tobytes()


def test_runs_of_whole_numbers_of_every_length(tmp_path):
    random = np.random.default_rng(1)
    rows = random.integers(0, 10 ** random.integers(1, np.arange(2, 12).repeat(20)[:, None], (200, 150)))
    text = "".join(f"|x {' '.join(map(str, row))}{' |z 1' * (row[0] % 2)}\n" for row in rows)
    assert read_all(text_file(tmp_path, text, {"x": dense(150)}))["x"] == np.float32(rows)[:, None].tolist()
    with pytest.raises(io.DataError, match="expected 100 values, found 150"):
        read_all(text_file(tmp_path, text, {"x": dense(100)}))


def test_lines_longer_than_a_read(tmp_path):
    rows = np.arange(300_000).reshape(3, 1, -1)
    text = "".join(f"|x {' '.join(map(str, row[0]))}\r\n" for row in rows)
    assert read_all(text_file(tmp_path, text, {"x": dense(100_000)}))["x"] == rows.tolist()


def test_sparse_samples_with_many_values(tmp_path):
    rows = np.random.default_rng(2).integers(0, 3, (2000, 1, 40))
    text = "".join(f"|y {' '.join(f'{index}:{row[index]}' for index in np.flatnonzero(row))}\n" for (row,) in rows)
    assert read_all(text_file(tmp_path, text, {"y": sparse(40)}))["y"] == rows.tolist()


def test_short_samples_are_padded_with_one_warning(tmp_path):
    with pytest.warns(io.DataWarning, match="line 2, stream 'x': expected 3 values, found 1") as warned:
        found = read_all(text_file(tmp_path, "|x 1 2 3\n|x 4\n|x\n", {"x": dense(3)}, chunkSizeInBytes=1), max_sweeps=2)
    assert found["x"] == [[[1, 2, 3]], [[4, 0, 0]], [[0, 0, 0]]] * 2
    assert len(warned) == 1


def test_padding_has_a_limit(tmp_path):
    with pytest.raises(io.DataError, match="line 1, stream 'x': padding short samples to 2000000000 values"):
        read_all(text_file(tmp_path, "|x 1\n" * 1000, {"x": dense(2 * 10**9)}))


def test_sequence_ids(tmp_path):
    text = "5 |x 1\n5 |x 2\n3 |x 3\n5 |x 4\n"
    assert read_all(text_file(tmp_path, text))["x"] == [[[1], [2]], [[3]], [[4]]]
    assert read_all(text_file(tmp_path, "|x 0\n" + text, skipSequenceIds=True))["x"] == [[[n]] for n in range(5)]


def test_defines_mb_size(tmp_path):
    text = "|# title\n0 |x 1 |y 0:1\n0 |x 2\n1 |x 3\n2 |x 4\n2 |x 5 |y 1:1\n2 |x 6\n3 |x 7 |y 0:1\n"
    streams = {"x": dense(1), "y": sparse(2, defines_mb_size=True)}
    source = io.MinibatchSource(text_file(tmp_path, text, streams), randomize=False)
    assert numbers(source.next_minibatch(2)) == [1, 2, 4, 5, 6]
    with pytest.raises(io.DataError, match=r"no line has the field 'y'.* has 'x', 'Y'"):
        io.MinibatchSource(text_file(tmp_path, "|x 1 |Y 0:1\n", streams))
    with pytest.raises(ValueError, match="only one stream can have defines_mb_size"):
        text_file(tmp_path, text, streams | {"x": dense(1, defines_mb_size=True)})


FAULTY = "0 |x 1 |y 0:1\n1 |x 2 |y 0:1\n1 |x ? |y 1:1\n1 |x 3 |y 0:1\n# stray\n2 |x 4 |y 1:1\n3 |x 5\n"


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@pytest.mark.parametrize("setting", ["max_errors", "maxErrors"])
def test_tolerated_faults_drop_whole_sequences_and_count_once(tmp_path, setting, chunk_bytes):
    def read(allowed):
        deserializer = text_file(tmp_path, FAULTY, {"x": dense(1), "y": sparse(2)}, chunkSizeInBytes=chunk_bytes)
        if setting == "maxErrors":
            deserializer[setting] = allowed
        return read_all(deserializer, max_sweeps=3, max_errors=allowed * (setting == "max_errors"))

    with pytest.warns(io.DataWarning, match="skipped it"):
        assert read(3) == {"x": [[[1]], [[4]]] * 3, "y": [[[1, 0]], [[0, 1]]] * 3}
    with pytest.warns(io.DataWarning), pytest.raises(io.DataError, match=r"line 7.*max_errors=2 is used up"):
        read(2)


@pytest.mark.filterwarnings("ignore::cntkpy.io.DataWarning")
def test_a_minibatch_of_only_faulty_sequences_is_passed_over(tmp_path):
    source = io.MinibatchSource(text_file(tmp_path, "|x ?\n|x ?\n|x 3\n"), max_errors=9, randomize=False)
    assert numbers(source.next_minibatch(1)) == [3]
    with pytest.raises(io.DataError, match="every sequence has a fault"):
        io.MinibatchSource(text_file(tmp_path, "|x ?\n|x ?\n"), max_errors=9).next_minibatch(1)


@pytest.mark.parametrize("name", ["a (1).ctf", "a[1].ctf", "a,b.ctf", "a;b.ctf", "a #b.ctf", "a$b$.ctf", "données ü"])
def test_odd_paths_and_names(tmp_path, name):
    streams = {"größe": io.StreamDef("高さ", (2, 2))}
    assert read_all(text_file(tmp_path, "|高さ 1 2 3 4\n", streams, name)) == {"größe": [[[[1, 2], [3, 4]]]]}


@pytest.mark.parametrize(
    ("streams", "error", "message"),
    [
        ({}, ValueError, "one or more streams"),
        ({"x": io.StreamDef("x")}, TypeError, "stream 'x': its shape"),
        ({"x": dense(0)}, ValueError, "stream 'x': a sample must have"),
        ({"x": io.StreamDef("a b", 1)}, ValueError, "cannot name a field"),
        ({"x": io.StreamDef("f", 1), "y": io.StreamDef("f", 1)}, ValueError, "cannot share a field"),
    ],
)
def test_bad_stream_definitions(streams, error, message):
    with pytest.raises(error, match=message):
        io.CTFDeserializer("unused", streams)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        io.MinibatchSource(io.CTFDeserializer(tmp_path / "absent", STREAMS))
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(io.DataError, match="not a regular file"):
            io.MinibatchSource(io.CTFDeserializer(path, STREAMS))


@pytest.mark.parametrize("later", ["|x 1\n", "|x 123456\n", "|x\n|x\n|x\n\n", "|x 1\n|x 2\n|x 3\n"[::-1]])
def test_a_file_that_changes_while_it_is_read(tmp_path, later):
    source = io.MinibatchSource(text_file(tmp_path, "|x 1\n|x 2\n"))
    (tmp_path / "data.ctf").write_text(later)
    with pytest.raises(io.DataError, match=r"data\.ctf"):
        source.next_minibatch(2)


def test_written_text_reads_back(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 2, 2)).astype(np.float32)
    text = io.sequence_to_cntk_text_format(4, {"y": [{2: np.float32(0.5), np.int64(0): 1}, {}], "x": x})
    found = read_all(text_file(tmp_path, text, {"x": dense((2, 2)), "y": sparse(3)}))
    assert found == {"x": [x.tolist()], "y": [[[1, 0, 0.5], [0, 0, 0]]]}
    assert io.sequence_to_cntk_text_format(0, {"x": []}) == ""
    with pytest.raises(ValueError, match="a sample must be numbers"):
        io.sequence_to_cntk_text_format(0, {"x": ["word"]})


def test_word_keys_in_a_join_have_a_limit(tmp_path):
    (tmp_path / "data").write_text("k" * 1001 + " |x 1\n")
    text = io.CTFDeserializer(tmp_path / "data", io.StreamDefs(x=io.StreamDef(shape=1)))
    with pytest.raises(io.DataError, match="limit of 1000 characters"):
        text.open(ReadOptions(joined=True, text_keys=True)).keys()
