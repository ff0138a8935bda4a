import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from cntkpy import io
from cntkpy._core.ctf_print import print_lines
from cntkpy.cli.data import report


def stored(path):
    """Each stream of a CBF file as nested lists."""
    minibatch = io.MinibatchSource(io.CBFDeserializer(path), randomize=False, max_sweeps=1).next_minibatch(10**6)
    return {
        info.name: [(each.toarray() if sp.issparse(each) else each).tolist() for each in data.as_sequences()]
        for info, data in minibatch.items()
    }


def any_bits(random, shape, dtype):
    values = np.frombuffer(random.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    return np.where(np.isfinite(values), values, -0.0)


def words_of(values):
    text = print_lines([(b"x", values.size, np.array([0, 1]), None, None, values)], 0, 1, -1)
    return text.tobytes().decode().split()[1:]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_are_short_and_exact(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    powers = np.array([10.0**power for power in range(-37, 39)] + [2.0**power for power in range(-126, 128)], dtype)
    edges = [0, limits.max, limits.tiny, limits.smallest_subnormal, 7.038531e-26, 9999999, 16777218, 999999.94]
    near = [np.nextafter(powers, dtype(side)) for side in (0, np.inf)]
    decimals = random.integers(10**6, size=5000) / 10.0 ** random.integers(12, size=5000)
    values = np.concatenate([any_bits(random, 20000, dtype), powers, *near, edges, decimals], dtype=dtype)
    words = words_of(values)
    assert np.array([float(word) for word in words], dtype).tobytes() == values.tobytes()

    def digits(word):
        return len(word.split("e")[0].replace(".", "").strip("-0"))

    # NumPy's digits are the fewest that a correctly rounding reader needs; ours keep clear of ties.
    longer = [digits(word) > digits(str(value)) for word, value in zip(words, values, strict=True)]
    assert np.mean(longer) < 0.005 and not any(longer[-len(decimals) :])
    plain = np.array([0.1, -0.0, 255, 1e-4, 1e-5, -12.5, 3e8, 1e20], dtype)
    assert words_of(plain) == ["0.1", "-0", "255", "0.0001", "1e-05", "-12.5", "300000000", "1e+20"]


@pytest.mark.parametrize("types", [("float32", "float32"), ("float64", "float64"), ("float32", "float64")])
@pytest.mark.parametrize("longest", [1, 4])
@pytest.mark.parametrize("sizing", [False, True])
def test_binary_to_text_and_back_is_the_same_file(data, pieces, types, longest, sizing):
    random = np.random.default_rng(longest)
    streams = [
        io.StreamInformation("x", 0, "dense", types[0], (9,)),
        io.StreamInformation("wörter", 1, "sparse", types[1], (1000,), sizing),
        io.StreamInformation("nothing", 2, "sparse", types[0], (3,)),
    ]
    x = [any_bits(random, (random.integers(longest) + 1, 9), types[0]) for _ in range(40)]
    words = [sp.random(random.integers(longest) + 1, 500, 0.004, "csr", types[1], seed) for seed in range(40)]
    for each in words:
        each.resize((each.shape[0], 1000))
        each.data[:] = any_bits(random, each.nnz, types[1]) * (random.random(each.nnz) < 0.8)
    with io.CBFWriter("a.cbf", streams, 700) as writer:
        writer.write({"x": x, "wörter": words, "nothing": sp.csr_matrix((40, 3))})
    data("convert a.cbf b.ctf")
    data("convert b.ctf c.cbf --chunk-size 700")
    assert Path("c.cbf").read_bytes() == Path("a.cbf").read_bytes()


def test_text_to_binary_and_back(data, pieces):
    text = "0 |x 0.1 -3 |y 2:1\n0 |x 1e-10 7\n1 |x 0 1.5 |y 0:0.25 1:1\n"
    assert "afresh" not in data("convert a.ctf a.cbf --dim y=4", a_ctf=text)
    tenth, tiny = np.float32(0.1).item(), np.float32(1e-10).item()
    assert stored("a.cbf") == {"x": [[[tenth, -3], [tiny, 7]], [[0, 1.5]]], "y": [[[0, 0, 1, 0]], [[0.25, 1, 0, 0]]]}
    data("convert a.cbf b.ctf")
    assert Path("b.ctf").read_text() == text.replace("\n", " |# cntkpy streams: y=sparse,4,float32\n", 1)


def test_options(data):
    text = "5 |x 0.1 2 |note any text |y 1:1\n3 |x 1 |y 0:1\n"
    printed = data("convert a.ctf out --to cbf --only y x --pad --precision float64 --rename y=labels", a_ctf=text)
    assert "numbered afresh" in printed
    assert stored("out") == {"labels": [[[0, 1]], [[1, 0]]], "x": [[[0.1, 2]], [[1, 0]]]}
    data("convert out new/b.txt --only x --precision float32")
    assert Path("new/b.txt").read_text() == "|x 0.1 2\n|x 1 0\n"


def test_sequences_without_the_sizing_stream_are_reported(data):
    printed = data("convert a.ctf a.cbf --defines-mb-size y", a_ctf="0 |x 1 |y 2\n0 |x 3\n1 |x 4\n")
    assert "1 sequence without 'y'" in printed
    assert stored("a.cbf") == {"x": [[[1], [3]]], "y": [[[2]]]}


@pytest.mark.parametrize("out", ["old.cbf", "old.ctf"])
def test_a_fault_leaves_the_output_alone(data, pieces, out):
    Path(out).write_text("precious")
    assert "a.ctf, line 51" in data(f"convert a.ctf {out}", 1, a_ctf="|x 1\n" * 50 + "|x ?\n")
    assert sorted(os.listdir()) == ["a.ctf", out] and Path(out).read_text() == "precious"


@pytest.mark.parametrize("out", ["b.cbf", "b.ctf"])
def test_a_termination_leaves_nothing(data, monkeypatch, out):
    monkeypatch.setattr(report.Tally, "add", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        data(f"convert a.ctf {out}", a_ctf="|x 1\n")
    assert os.listdir() == ["a.ctf"] and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_what_cannot_be_written_is_refused(data):
    with io.CBFWriter("a.cbf", [io.StreamInformation("two words", 0, "dense", np.float64, (1,))]) as writer:
        writer.write({"two words": np.array([[1], [1e300]])})
    os.symlink("a.cbf", "link.cbf")
    assert "--rename" in data("convert a.cbf b.ctf", 1)
    assert "sequence 1, stream 'two words'" in data("convert a.cbf b.cbf --precision float32", 1)
    assert "another name" in data("convert a.cbf link.cbf", 1)
    assert "--to" in data("convert a.cbf b.csv", 1)
    mixed = "|x 1e300 |y 1e300 |# cntkpy streams: y=dense,1,float64\n"
    assert "stream 'x': a value is too large for float32" in data("convert a.ctf b.cbf", 1, a_ctf=mixed)
    assert "too large for float32" in data("convert a.ctf b.ctf", 1, a_ctf="|x 0:3e38 0:3e38\n")
    assert sorted(os.listdir()) == ["a.cbf", "a.ctf", "link.cbf"]
    data("convert a.ctf a.cbf", a_ctf="|one 1 |two 2\n")
    assert "different names" in data("convert a.cbf b.ctf", 1, a_cbf=Path("a.cbf").read_bytes().replace(b"two", b"one"))


IRIS = "length,width,species\n5.1,3.5,setosa\n7,3.25,versicolor\n-6,1e2,Iris nova\n4.5,3,setosa\n"
IRIS_TEXT = [
    "|features 5.1 3.5 |labels 1:1 |# cntkpy streams: labels=sparse,3,float32",
    "|features 7 3.25 |labels 2:1",
    "|features -6 100 |labels 0:1",
    "|features 4.5 3 |labels 1:1",
]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (IRIS, "--classes labels=Species"),
        (IRIS, "--classes labels=last --numbers features=length,width"),
        (IRIS.partition("\n")[2], "--classes labels=2 --numbers features=0-1"),
        ("\ufeff\r\n" + IRIS.replace("\n", "\r\n,,\r\n").replace(",", " , "), "--classes labels=species"),
        (IRIS.replace(",", "\t"), "--classes labels=2"),
        (IRIS.replace("\n", ",,\n"), "--classes labels=species"),
        (IRIS.replace(",", "  ").replace("Iris nova", '"Iris nova"'), "--classes labels=2"),
        (IRIS.replace(",", ";").replace(".", ","), "--classes labels=2 --decimal-point ,"),
        ("Irises\nof 1936\n" + IRIS, "--classes labels=2 --skip-lines 2"),
        (IRIS.replace("length,width,species", "0,1,2"), "--classes labels=2 --header"),
    ],
    ids=range(10),
)
def test_tables_as_people_save_them(data, pieces, content, options):
    data(f"convert a.csv a.ctf {options}", a_csv=content)
    assert Path("a.ctf").read_text().splitlines() == IRIS_TEXT
    assert Path("a.ctf.labels.txt").read_text() == "Iris nova\nsetosa\nversicolor\n"


def test_a_second_table_shares_the_classes_of_the_first(data):
    data("convert a.csv a.cbf --classes y=2", a_csv=IRIS)
    data("convert b.csv b.cbf --classes y=0 --class-list y=a.cbf.y.txt", b_csv="versicolor,1,2\n")
    assert stored("b.cbf") == {"features": [[[1, 2]]], "y": [[[0, 0, 1]]]}
    printed = data("convert c.csv c.cbf --classes y=0 --class-list y=a.cbf.y.txt", 1, c_csv="setosa,1\nrose,2\n")
    assert "line 2: the label 'rose' is not in a.cbf.y.txt" in printed


def test_labels_that_look_the_same_are_one_class(data):
    printed = data("convert a.csv a.cbf --classes y=0", a_csv="\xe9,1\ne\u0301,2\n\xc9,3\n")
    assert stored("a.cbf")["y"] == [[[0, 1]], [[0, 1]], [[1, 0]]] and "letter case" in printed


def test_whole_numbers_are_their_own_classes(data):
    data("convert a.txt a.cbf --classes y=0 --dim y=4 --numbers x=2,1", a_txt="2 1 5\n0.0 2 6\n1.000e+00 3 7\n")
    assert stored("a.cbf") == {
        "x": [[[5, 1]], [[6, 2]], [[7, 3]]],
        "y": [[[0, 0, 1, 0]], [[1, 0, 0, 0]], [[0, 1, 0, 0]]],
    }
    assert sorted(os.listdir()) == ["a.cbf", "a.txt"]


def test_rows_form_sequences(data, pieces):
    lengths, values = [1, 9, 2, 1, 1, 14, 3], iter(range(100))
    sequences = [[[next(values)] for _ in range(length)] for length in lengths]
    rows = [f"{'ab'[key % 2]},{value}\n" for key, steps in enumerate(sequences) for (value,) in steps]
    data("convert a.csv a.ctf --sequence trip", a_csv="trip,speed\n" + "".join(rows))
    data("convert a.ctf a.cbf")
    assert stored("a.cbf") == {"features": sequences}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (IRIS, "", "line 2: column 2 holds 'setosa', which is not a finite number; --classes reads"),
        ("Irises,,\n" + IRIS, "--classes y=species", "--skip-lines"),
        (IRIS + "1,2\n", "--classes y=2", "line 6: has 2 columns, but line 1 has 3"),
        (IRIS + "1,,rose\n", "--classes y=2", "line 6: column 1 holds ''"),
        (IRIS + "1,2,\n", "--classes y=2", "line 6: column 2 holds no label"),
        (IRIS, "--classes y=specis", "did you mean 'species'?"),
        (IRIS, "--classes y=3", "has 3 columns, counted from 0"),
        (IRIS, "--classes y=2 --dim y=2", "at least 3"),
        (IRIS, "--classes y=2 --numbers x=1-", "column 2 cannot be in --numbers"),
        (IRIS, "--classes features=2", "different names"),
        (",a,b\n0,1,2\n", "", "row index"),
        ("1,2,\n3,4,5\n", "", "line 2: column 2 is empty in the first row"),
        ("1;2,5\n", "", "--decimal-point"),
        ("a,b\n", "", "holds no rows"),
        ("nan,nan\n1,2\n", "", "line 1: column 0 holds 'nan'"),
    ],
    ids=range(15),
)
def test_faults_in_tables(data, pieces, content, options, message):
    assert message in data(f"convert a.csv a.cbf {options}", 1, a_csv=content)
    assert os.listdir() == ["a.csv"]


def test_check_lists_each_bad_row_of_a_table(data, pieces):
    printed = data("check a.csv", 1, a_csv="1,2\n3,x\n" + "1,2\n" * 20 + "5\n")
    assert "line 2: column 1" in printed and "line 23: has 1 columns" in printed and "2 faults" in printed


@pytest.mark.parametrize("name", ["10x10_dense", "10x10_sparse", "50x20_jagged_sequences_sparse", "Simple_dense"])
def test_files_from_the_original_converter(data, shared_data, name):
    data(f"convert {shared_data}/cbf/{name}.bin a.ctf")
    data("convert a.ctf a.cbf")
    assert stored("a.cbf") == stored(shared_data / f"cbf/{name}.bin")


@pytest.mark.skipif(not os.environ.get("CNTK_PYTHON"), reason="CNTK_PYTHON is not set")
def test_the_original_reads_what_is_written(data):
    data("convert a.csv a.ctf --classes labels=2", a_csv=IRIS)
    data("convert a.csv a.cbf --classes labels=2")
    script = """if True:
        from cntk import io
        streams = io.StreamDefs(features=io.StreamDef("features", 2), labels=io.StreamDef("labels", 3, True))
        for reader in io.CTFDeserializer("a.ctf", streams), io.CBFDeserializer("a.cbf", streams):
            source = io.MinibatchSource(reader, randomize=False, max_sweeps=1)
            minibatch = source.next_minibatch(10)
            print({name: minibatch[source[name]].asarray().tolist() for name in ("features", "labels")})
    """
    result = subprocess.run([os.environ["CNTK_PYTHON"], "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == [str(stored("a.cbf"))] * 2
