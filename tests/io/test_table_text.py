"""The table scanner beside the csv module."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntkpy._formats.tables import Dialect, TableReader

labels = st.text('ab é,;|"\t', max_size=4).map(lambda text: text.strip(" \t"))
rows = st.lists(
    st.tuples(st.floats(allow_nan=False, allow_infinity=False), labels, st.integers(-9, 10**20)), min_size=1
)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ","), ("\t", "."), ("|", ".")])
@given(rows)
def test_what_csv_writes_is_read(delimiter, point, quoting, rows):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows((repr(x).replace(".", point), label, y) for x, label, y in rows)
    reader = TableReader.at_first_row("t", Dialect(delimiter, point), file.getvalue())
    lines, (numbers,), ((codes, words),), faults = reader.read(file.getvalue(), 1, [[2, 0]], [1], np.float64)
    assert (lines.tolist(), faults) == ([*range(1, len(rows) + 1)], [])
    assert numbers.tolist() == [[float(y), x] for x, _, y in rows]
    assert [words[code] for code in codes] == [label for _, label, _ in rows]


@pytest.mark.parametrize("delimiter", [",", None])
@given(st.lists(st.sampled_from(["1", "2.5", "e", "-", ",", " ", '"', "\n", "\0", "\t", "a", "|", "\n1,a", "\n1 a"])))
def test_any_line_is_blank_or_a_row_or_a_fault(delimiter, words):
    text = "".join(words)
    reader = TableReader("t", Dialect(delimiter), "1,a" if delimiter else "1 a", 0)
    table = reader.read(text, 1, [[0]], [1], np.float32, 1000)
    filled = [number for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t" + (delimiter or ""))]
    assert sorted([*table.lines, *(line for line, _ in table.faults)]) == filled
