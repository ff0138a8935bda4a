import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cntkpy import io
from cntkpy.cli import main
from cntkpy.cli.data import check, text

CLEAN = """\
4 |word 12:1 |weight 0.5 1 |label 3:1 |# a comment
4 |word 40:2 7:1 |weight -2 1e-3
9 |weight 0 0 |word |label 0:1
"""


def streams_in(report):
    rows = [re.split(r"\s{2,}", line.strip()) for line in report.splitlines() if line.startswith("  ")]
    return {name: rest for name, *rest in rows[1:]}


def lines_in(report):
    return [int(line) for line in re.findall(r"^\S+, line (\d+)", report, re.MULTILINE)]


@pytest.mark.parametrize(
    "content", [CLEAN, "\ufeff\n" + CLEAN.replace("\n", " \r\n\r\n"), CLEAN.replace(" ", "\t").strip()]
)
def test_streams_are_found_and_counted(data, pieces, content):
    report = data("check a.ctf", a_ctf=content)
    assert "a.ctf: CTF, 2 sequences\n" in report and report.endswith("No faults.\n")
    assert streams_in(report) == {
        "word": ["sparse", "41", "float32", "3", "2", "3", "1 to 2"],
        "weight": ["dense", "2", "float32", "3", "2", "6", "-2 to 1"],
        "label": ["sparse", "4", "float32", "2", "1", "2", "1 to 1"],
    }
    data("convert a.ctf a.cbf")
    assert streams_in(data("check a.cbf")) == streams_in(report)


def test_every_fault_is_listed_in_order(data, pieces):
    lines = [f"{number // 3} |x 1 2 |y 3:1" for number in range(30)]
    faults = {
        1: ("# title", ["has no field"]),
        2: ("0 |x 1 |y 3:1", ["expected 2 values, found 1"]),
        3: ("0 |x 1 2,5 |y 3", ["'2,5' is not a number", "'3' is a dense value"]),
        8: ("2 |x 1 2 3 |y 3:1 |y 3:1", ["expected 2 values, found 3", "appears twice"]),
        9: ("2 |x nan 1 |y 10:1", ["'nan' is not a finite", "index 10 is outside the dimension 10"]),
        20: ("-6 |x 1 2 |y 3:1", ["'-6' is not a sequence id"]),
        30: ("77 |x 1 1e39 |z 3:1", ["too large for float32", "stream 'y': the sequence", "'z', first met here"]),
    }
    for number, (line, _) in faults.items():
        lines[number - 1] = line
    report = data("check a.ctf --dim y=10", 1, a_ctf="\n".join(lines) + "\n")
    expected = [(number, cause) for number, (_, causes) in faults.items() for cause in causes]
    assert lines_in(report) == [number for number, _ in expected]
    assert all(cause in line for (_, cause), line in zip(expected, report.splitlines(), strict=False))
    assert report.endswith("12 faults.\n")


def test_the_first_line_can_be_the_odd_one(data):
    assert lines_in(data("check a.ctf", 1, a_ctf="|x 1 2 3 |y 1\n" + "|x 1 2 |y 0:1\n" * 3)) == [1, 1]


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("|x 1 2\n|x 1\n|x 1 2\n", "--pad"),
        ("|x 1\n3 |x 1\n", "--skip-sequence-ids"),
        ("0 |x 1\n0 |y 1\n", "--defines-mb-size"),
        ("|x 1\n|x 1 |note 2\n|x 1\n", "--only"),
    ],
)
def test_a_fault_names_the_option_that_accepts_it(data, content, option):
    assert option in data("check a.ctf", 1, a_ctf=content)
    data(f"check a.ctf {option}" + " x" * (option in ("--defines-mb-size", "--only")))


def test_words_as_ids(data):
    data("check a.ctf", 1, a_ctf="an4 |x 1\nan4 |x 1\nb |x 1\n")
    assert "2 sequences" in data("check a.ctf --text-ids")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", "", "holds no sequences"),
        ("|# nothing\n", "", "holds no sequences"),
        ("1 2 3\n", "", "line 1: '1 2 3' has no field"),
        (CLEAN.encode("utf-16"), "", "UTF-16"),
        (b"\x1f\x8b\x08\0\0\0", "", "unpack an archive"),
        ("".join(f"|f{number} 1\n" for number in range(2000)), "", "line 1001: the file has over 1000 different"),
        (CLEAN, "--dim wrod=3", "no stream 'wrod'; did you mean 'word'?"),
        (CLEAN, "--only word --defines-mb-size label", "no chosen stream 'label'"),
        (CLEAN, "--from ctf --header", "--header does not apply"),
        (CLEAN, "--from cbf", "not a CBF file"),
    ],
    ids=range(10),
)
def test_files_and_options_that_cannot_be_used(data, content, options, message):
    printed = data(f"check a.ctf {options}", 1, a_ctf=content)
    assert message in printed and printed.count("\n") == 1


def test_listing_has_a_limit(data, monkeypatch):
    monkeypatch.setattr(check, "MAX_FAULTS", 5)
    monkeypatch.setattr(text, "MAX_FAULTS", 5)
    report = data("check a.ctf", 1, a_ctf="|x one\n" * 100)
    assert lines_in(report) == [1, 2, 3, 4, 5] and report.endswith("Stopped after 5 faults.\n")


def test_names_cannot_steer_the_terminal(data):
    assert "\x1b" not in data("check a.ctf", 1, a_ctf="|\x1b[2Jx 1:1\n|\x1b[2Jx 1:\x1b\n")


def test_each_damaged_chunk_and_each_odd_value_is_listed(data):
    streams = [io.StreamInformation("x", 0, "dense", np.float32, (2,))]
    with io.CBFWriter("a.cbf", streams, 32) as writer:
        writer.write({"x": np.array([[0, 1]] * 4 + [[np.nan, 1], [2, np.inf]] + [[0, 1]] * 2)})
    content = bytearray(Path("a.cbf").read_bytes())
    for chunk in (0, 3):
        content[12 + 32 * chunk + 8] = 9
    report = data("check a.cbf", 1, a_cbf=bytes(content))
    assert re.findall(r"sequence (\d+), stream 'x'", report) == ["0", "4", "5", "6"]
    assert "truncated or damaged" in data("check a.cbf", 1, a_cbf=bytes(content[:-3]))


WORDS = ["|x", "|y", "|", "|#", "1", "2.5", "0:1", "3:2", "3:", "-", " ", " ", " ", "\n", "\n0 ", "\n1 ", "\r", "é"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*WORDS, " |x 1 2", " |y 1:1", "\n2 |x 3 4 |y 0:1"]), max_size=12))
def test_a_file_passes_only_if_the_reader_takes_it(tmp_path, capsys, words):
    path = tmp_path / "a.ctf"
    path.write_text("0 |x 1 2 |y 3:1\n" + "".join(words))
    status = main(["data", "check", str(path), "--only", "x", "y", "--dim", "x=2", "--dim", "y=4"])
    streams = streams_in(capsys.readouterr().out)
    kinds = {name: io.StreamDef(shape=int(row[1]), is_sparse=row[0] == "sparse") for name, row in streams.items()}
    try:
        io.MinibatchSource(io.CTFDeserializer(path, kinds), randomize=False, max_sweeps=1).next_minibatch(100)
    except io.DataError, io.DataWarning:
        assert status == 1
    else:
        assert status == 0


def test_real_files(data, shared_data):
    report = data(f"check {shared_data}/atis/atis.train.ctf")
    assert "4,978 sequences" in report
    assert {name: row[:2] for name, row in streams_in(report).items()} == {
        "S0": ["sparse", "943"],
        "S1": ["sparse", "26"],
        "S2": ["sparse", "129"],
    }
