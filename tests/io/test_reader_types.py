"""DataReader's readers for tables, speech and images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from speech_files import lattice_bytes, write_corpus

from cntkpy import io


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(reader, size=100, epoch=0):
    reader.start_minibatch_loop(size, epoch)
    return list(reader.minibatches())


def table(text="cat 1 2 x\ndog 3 4.5 y\ncat -5 6e1 z\n", extra="", labels="dog\ncat\n"):
    Path("table.txt").write_bytes(text.encode())
    if labels:
        Path("labels.txt").write_text(labels)
    return io.DataReader(f"""
        readerType = UCIFastReader; file = table.txt; randomize = None
        features = [ dim = 2; start = 1 ]
        labels = [ dim = 1; start = 0; labelDim = 3; labelMappingFile = labels.txt ]
        {extra}""")


@pytest.mark.parametrize(
    ("text", "extra"),
    [
        ("cat 1 2 x\ndog 3 4.5 y\ncat -5 6e1 z", ""),
        ('\ufeffcat\t1\t2\t#\r\n\r\n  dog  3  4.5 "two words" \r\ncat -5 +60. z\r\n\r\n', ""),
        ('"cat",1,"2","a,b"\n,,,\ndog , 3, 4.5,\ncat,-5,60,z\n', 'customDelimiter = ","'),
        ("cat;1;2\ndog;3;4,5\ncat;-5;60,0\n", 'customDelimiter = ";"; customDecimalPoint = ","'),
        ("cat\t1\t2\ta b\ndog\t3\t4.5\t\ncat\t-5\t60\tc\n", r'customDelimiter = "\t"'),
    ],
)
def test_tables(text, extra):
    (minibatch,) = read(table(text, extra))
    assert minibatch["features"].matrix.tolist() == [[1, 2], [3, 4.5], [-5, 60]]
    assert minibatch["labels"].matrix.tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "extra", "message"),
    [
        ("cat 1 2\n\ndog 3\n", "", "table.txt, line 3: has 2 columns, but line 1 has 3"),
        ("cat,1,2\ndog,3,4,5\n", 'customDelimiter = ","', "line 2: has 4 columns"),
        ("cat,1,2\n", "", "line 1: has 1 columns, but 3 are needed: 'cat,1,2'; set customDelimiter"),
        ("cat;1;2\n", 'customDelimiter = ","', "line 1: .*set customDelimiter"),
        ("cat 1 2\ndog 3,5 4\n", "", "line 2: column 1 holds '3,5'.*customDecimalPoint"),
        ("cat 1,5 2\ndog 1.000 4\n", 'customDecimalPoint = ","', "line 2: column 1 holds '1.000'"),
        ("kind a b\ncat 1 2\n", "", "line 1: column 1 holds 'a'.*header row"),
        ("cat,1,2\ndog,,4\n", 'customDelimiter = ","', "line 2: column 1 holds ''"),
        ("cat 1 2\ndog 1 nan\n", "", "line 2: column 2 holds 'nan'"),
        ("cat 1 2\ndog 1e40 1\n", "", "line 2: column 1 holds '1e40'"),
        ('cat 1 2 "a\ndog 1 1 b"\n', "", "line 1: "),
        ("cat 1 2\n\nbird 1 1\n", "", "line 3: the label 'bird' is not in labels.txt"),
        ("\n", "", "holds no rows"),
        ("cat 1 2\n", "labels = [ labelMappingFile = gone ]", "allowMapCreation"),
        ("cat 1 2\n", "labels = [ start = 1 ]", "both a category label and a feature"),
        ("cat 1 2\n", "labels = [ file = other ]", "all read one file"),
    ],
)
def test_bad_tables(text, extra, message):
    with pytest.raises(ValueError, match=message):
        table(text, extra)


def test_label_mappings_are_created_read_and_replaced():
    reader = table(extra="allowMapCreation = true", labels=None)
    assert (Path("labels.txt").read_text(), reader.get_label_mapping("labels")) == ("cat\ndog\n", {0: "cat", 1: "dog"})
    for bad, message in ({0: "cat", 2: "dog"}, "without gaps"), ({0: "cat"}, "line 2: the label 'dog'"):
        with pytest.raises(ValueError, match=message):
            reader.set_label_mapping("labels", bad)
    reader.set_label_mapping("labels", {0: "bird", 2: "cat", 1: "dog"})
    assert reader.get_label_mapping("labels") == {0: "bird", 1: "dog", 2: "cat"}
    assert read(reader)[0]["labels"].matrix.argmax(axis=1).tolist() == [2, 1, 2]
    assert (reader.is_legacy_reader(), reader.data_end()) == (True, True)


def numbered_table(extra):
    text = "".join(f"{n / 10} {n} 0\n" for n in range(10))
    return table(text, "precision = double; labels = [ labelType = regression ]\n" + extra)


def rows(minibatches):
    for minibatch in minibatches:
        np.testing.assert_array_equal(minibatch["labels"].matrix, minibatch["features"].matrix[:, :1] / 10)
    return [minibatch["features"].matrix[:, 0].astype(int).tolist() for minibatch in minibatches]


def test_table_workers_slice_each_minibatch():
    reader = numbered_table("randomize = auto")
    whole, shares = rows(read(reader, 3)), []
    for rank in range(2):
        reader.start_distributed_minibatch_loop(3, 0, rank, 2)
        shares.append(rows(list(reader.minibatches())))
    assert whole == [[4, 7, 3], [9, 1, 2], [8, 6, 5], [0]]
    assert shares == [[[4], [9], [8], []], [[7, 3], [1, 2], [6, 5], [0]]]


def test_full_minibatches_and_shuffling_by_blocks():
    assert rows(read(numbered_table("minibatchMode = full"), 4, 1)) == [[2, 3, 4, 5], [6, 7, 8, 9], [0, 1, 2, 3]]
    blocks = rows(read(numbered_table("randomize = 5"), 5))
    assert sorted(map(sorted, blocks)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]] != sorted(blocks)


SPEECH = """
    readerType = HTKMLFReader; readMethod = none
    features = [ dim = 2; contextWindow = 3; scpFile = all.scp; prefixPathInSCP = . ]
    labels = [ mlfFile = all.mlf; labelDim = 3; labelMappingFile = states; labelType = category ]
"""
LATTICES = """
    frameMode = false; nbruttsineachrecurrentiter = 2
    hmms = [ phoneFile = tying; transPFile = transitions ]
    lattices = [ denLatTocFile = den*.toc ]
"""


@pytest.fixture
def speech():
    write_corpus([5, 3, 1, 4])
    Path("transitions").write_text("T1 1 1 0 0.25 0.75\nT2 2 1 0 0 .5 .5 0 0 .5 .5\n")
    Path("tying").write_text("sp T1 a\nah T2 b c\naa T2 b c\noh T2 c b\n")
    Path("den.lats.symlist").write_text("oh\nsp\nah\naa ah\n")
    lattices = [
        lattice_bytes(2, [0, frames], [(0, 1, -3, -1, [(2, 1), (0, frames - 2), (1, 1)])], pause=1)
        for frames in (5, 3, 4)
    ]
    Path("den.lats").write_bytes(b"".join(lattices))
    Path("den1.toc").write_text(f"0=den.lats[0]\n1=[{len(lattices[0])}]\n")
    Path("den2.toc").write_text(f"3=den.lats[{2 * len(lattices[0])}]\n")


def centers(stream):
    lanes = stream.layout.num_parallel_sequences
    return np.where(stream.layout.gaps, -1, stream.matrix[:, 2]).reshape(-1, lanes).T.tolist()


def test_speech_by_frames_by_utterances_and_truncated(speech):
    frames = io.DataReader(SPEECH)
    first = read(frames, 4)[0]
    assert centers(first["features"]) == [[0], [1], [2], [3]]
    assert first["labels"].matrix.indices.tolist() == [0, 0, 1, 1]
    assert frames.get_label_mapping("labels") == {0: "a", 1: "b", 2: "c"}
    frames.set_label_mapping("labels", {0: "z"})
    assert frames.get_label_mapping("labels") == {0: "z"}

    whole = io.DataReader(SPEECH + "frameMode = false; nbruttsineachrecurrentiter = 3")
    lanes = [[[0, 1, 2, 3, 4], [5, 6, 7, -1, -1], [8, -1, -1, -1, -1]], [[9, 10, 11, 12]]]
    assert [centers(each["features"]) for each in read(whole, 1)] == lanes

    cut = io.DataReader(SPEECH + "frameMode = false; truncated = true")
    cut.set_num_parallel_sequences(2)
    cut.start_minibatch_loop(3, 0)
    assert [(centers(each["features"]), cut.data_end()) for each in cut.minibatches()] == [
        ([[0, 1, 2], [5, 6, 7]], False),
        ([[3, 4, 9], [8, -1, -1]], True),
        ([[10, 11, 12], [-1, -1, -1]], True),
    ]


def test_the_composite_reader_reads_speech_like_the_legacy_one(speech):
    Path("list").write_text(".../all.mlf\n")
    composite = io.DataReader("""
        frameMode = true; labelMappingFile = states
        deserializers = (
            { type = "HTKFeatureDeserializer"; input = { features = { dim = 6; scpFile = "all.scp" } } } :
            { type = "HTKMLFDeserializer"; input = { labels = { dim = 3; mlfFileList = list } } }
        )""")
    (found,), (expected,) = read(composite), read(io.DataReader(SPEECH + "readMethod = blockRandomize"))
    assert centers(found["features"]) != sorted(centers(found["features"]))
    for name in "features", "labels":
        np.testing.assert_array_equal(found[name].data.asarray(), expected[name].data.asarray())


@pytest.mark.filterwarnings("ignore:dropped sequences")
def test_sequence_training(speech):
    reader = io.DataReader(SPEECH + LATTICES)
    model = reader.get_hmm_data()
    assert model.units == {"sp": 0, "ah": 1, "aa": 1, "oh": 2}
    assert model.hmms == (("sp", "T1", (0,)), ("ah", "T2", (1, 2)), ("oh", "T2", (2, 1)))
    np.testing.assert_allclose(model.transitions["T1"], [[0, -1e30], np.log([0.25, 0.75])], rtol=1e-6)
    reader.start_minibatch_loop(1, 0)
    first, second = [reader.get_minibatch_4se() for _ in reader.minibatches()]
    assert [lattice.key for lattice in first.lattices + second.lattices] == ["0", "1", "3"]
    assert (first.lattices[0].units.tolist(), first.lattices[0].durations.tolist()) == ([1, 2, 0], [1, 3, 1])
    assert first.uids.tolist() == [0, 0, 1, 1, 2, 2, 0, 0]
    assert (first.boundaries.tolist(), first.extra_utt_map.tolist()) == ([0] * 8, [0, 1])


@pytest.mark.filterwarnings("ignore:dropped sequences")
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("transitions", "T1 1 1 0 0.25", "transitions, line 1: matrix 'T1': expected a name"),
        ("transitions", "T1 1 1 0 2 0", "between 0 and 1"),
        ("tying", "sp T1 a\nah T3 a", "tying, line 2: unit 'ah': the matrix 'T3' is not in"),
        ("tying", "sp T1 a b", "lists 2 states, but its matrix has 1"),
        ("tying", "sp T1 q", "the state 'q' is not in"),
        ("den.lats.symlist", "oh\nuh", "symlist, line 2: 'uh' is not a unit"),
        ("den.lats.symlist", "oh\noh ah", "does not tie"),
        ("den.lats.symlist", "oh", "symlist lacks"),
        ("den1.toc", "0=[0]", r"den1.toc, line 1: expected key=archive\[offset\]"),
        ("den1.toc", "0=den.lats[9999]", "outside the"),
        ("den1.toc", "0=den.lats[1]", "den.lats, byte 1: lattice '0': no lattice starts there"),
        ("den1.toc", "1=den.lats[0]", "has 5 frames, not 3"),
    ],
)
def test_bad_sequence_training_files(speech, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(io.DataError, match=message):
        reader = io.DataReader(SPEECH + LATTICES)
        reader.start_minibatch_loop(1, 0)
        reader.get_minibatch({})
        reader.get_minibatch_4se()


IMAGES = """
    readerType = ImageReader; file = map.txt; randomize = none
    features = [ width = 2; height = 2; channels = 3; cropType = Center; sideRatio = 0.5; interpolations = Linear ]
    labels = [ labelDim = 3 ]
"""


@pytest.fixture
def center():
    pixels = np.random.default_rng(0).integers(50, 200, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    Path("map.txt").write_text("a.png\t2\n")
    return pixels[1:3, 2:4, ::-1]


def test_image_readers(center):
    composite = """deserializers = ({ type = ImageDeserializer; file = map.txt; input = {
        features = { transforms = ({ type = Crop; cropSize = 2 } : { type = Transpose }) }
        labels = { labelDim = 3 } } })"""
    planes = center.transpose(2, 0, 1)
    for config, expected in (IMAGES, planes), (composite, planes), (IMAGES + "features = [ mbFormat = nhwc ]", center):
        (minibatch,) = read(io.DataReader(config))
        np.testing.assert_array_equal(minibatch["features"].matrix[0], expected)
        assert minibatch["labels"].data.asarray().ravel().tolist() == [0, 0, 1]


def test_intensity_shifts_along_the_given_axis(center):
    Path("pca.xml").write_text(
        "<s><EigVal><data>2 0 0</data></EigVal><EigVec><data>1 0 0 .5 1 0 0 0 1</data></EigVec></s>"
    )
    reader = io.DataReader(IMAGES + "features = [ intensityFile = pca.xml; intensityStdDev = 3 ]")
    images = np.concatenate([read(reader, epoch=epoch)[0]["features"].matrix for epoch in range(300)])
    blue, green, red = (images - center.transpose(2, 0, 1))[:, :, 0, 0].T
    np.testing.assert_allclose([blue, green], [0 * red, red / 2], atol=1e-4)
    assert 5.2 < red.std() < 6.8
