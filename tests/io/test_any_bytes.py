"""Whatever a file holds, reading gives what a plain Python reader gives, or a DataError where that one refuses."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import dense, read_all, sparse, text_file

from cntkpy import io

pytestmark = pytest.mark.filterwarnings("ignore::cntkpy.io.DataWarning")

DENSE_DIM, SPARSE_DIM = 9, 12
NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Refused(Exception):
    pass


def require(condition):
    if not condition:
        raise Refused


def plain_number(word):
    require(NUMBER.fullmatch(word) and abs(float(word)) < 2.0**128 - 2.0**103)
    return np.float32(float(word))


def plain_sample(name, words, may_be_short):
    if name == b"x":
        require(len(words) == DENSE_DIM or (may_be_short and len(words) < DENSE_DIM))
        return [plain_number(word) for word in words] + [0] * (DENSE_DIM - len(words))
    sample = np.zeros(SPARSE_DIM, np.float32)
    for word in words:
        index, colon, value = word.partition(b":")
        require(colon and index.isdigit() and int(index) < SPARSE_DIM)
        sample[int(index)] += plain_number(value)
    return sample


def plain_text(content):
    lines = content.removeprefix(b"\xef\xbb\xbf").lstrip().split(b"\n")
    sequences, has_ids, key = [], None, None
    for number, line in enumerate(lines, 1):
        line = line.rstrip(b" \t\r\x1a").removeprefix(b"\xef\xbb\xbf")
        head, *fields = line.split(b"|")
        require(not line or (fields and re.fullmatch(rb"\d*[ \t]*", head) and int(head.strip() or 0) < 2**64))
        head, data = head.strip(), [field for field in fields if not field.startswith(b"#")]
        if not head and not data:
            continue
        has_ids = bool(head) if has_ids is None else has_ids
        require(has_ids or not head)
        if not has_ids or (head and int(head) != key):
            key = int(head or 0)
            sequences.append([])
        samples = {}
        for place, field in enumerate(fields, 1):
            name, *words = re.split(rb"[ \t]+", field.rstrip(b" \t"))
            require(name and name not in samples)
            if name in (b"x", b"y"):
                samples[name] = plain_sample(name, words, number < len(lines) or place < len(fields))
        sequences[-1] += [samples] * bool(data)
    found = {"x": [], "y": []}
    for sequence in filter(None, sequences):
        for name, streams in found.items():
            streams.append([samples[name.encode()] for samples in sequence if name.encode() in samples])
            require(streams[-1])
        require(max(len(streams[-1]) for streams in found.values()) == len(sequence))
    require(found["x"])
    return found


def plain_binary(content):
    at = 0

    def take(form):
        nonlocal at
        require(at >= 0 and at + struct.calcsize(form) <= len(content))
        at += struct.calcsize(form)
        return struct.unpack_from(form, content, at - struct.calcsize(form))

    require(take("<8sI") == (b"nib_ktnc", 1))
    at = len(content) - 8
    at = end = take("<q")[0]
    magic, chunk_count, stream_count = take("<8s2I")
    require(magic == b"nib_ktnc")
    streams = []
    for _ in range(stream_count):
        storage, length = take("<BI")
        name, kind, dim = take(f"<{length}sBI")
        require(storage < 2 and kind < 2 and 0 < dim < 2**31 and name.decode(errors="ignore").encode() == name)
        streams.append((name.decode(), storage, "fd"[kind], dim))
    table = [take("<q2I") for _ in range(chunk_count)]
    found = {name: [] for name, *_ in streams}
    require(at == len(content) - 8 and 0 < len(found) == len(streams))
    at = 12
    for offset, count, total in table:
        require(at == offset)
        sizes = take(f"<{count}I")
        for name, storage, kind, dim in streams:
            for _ in sizes:
                (length,) = take("<I")
                require(length)
                if not storage:
                    found[name].append([dict(enumerate(take(f"<{dim}{kind}"))) for _ in range(length)])
                    continue
                (entries,) = take("<I")
                values, indices, counts = take(f"<{entries}{kind}"), take(f"<{entries}I"), take(f"<{length}I")
                require(sum(counts) == entries and max(indices, default=0) < dim)
                found[name].append([{} for _ in counts])
                for step, index, value in zip(np.repeat(range(length), counts), indices, values, strict=True):
                    found[name][-1][step][index] = found[name][-1][step].get(index, 0) + value
        longest = [max(len(own[number - count]) for own in found.values()) for number in range(count)]
        require(sum(sizes) == total and all(0 < size <= most for size, most in zip(sizes, longest, strict=True)))
    require(at == end and all(found.values()))
    return found


def spoiled(clean, insertions):
    """A file with up to three runs of its bytes replaced."""
    edits = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), insertions, st.booleans()), max_size=3)

    def apply(content, changes):
        for where, removed, inserted, overwrites in changes:
            at = len(content) * where // 999
            content = content[:at] + inserted + content[at + (len(inserted) if overwrites else removed) :]
        return content

    return st.builds(apply, clean, edits)


@st.composite
def text_files(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    has_ids, form, lines = draw(st.booleans()), draw(st.sampled_from(["%d", "%g", "%.20f", "%e"])), []
    for _ in range(draw(st.integers(1, 6))):
        values = " ".join(form % value for value in 10 ** random.uniform(-2, 9, DENSE_DIM))
        pairs = " ".join(
            f"{index}:{random.integers(3)}" for index in random.integers(0, SPARSE_DIM, random.integers(4))
        )
        lines.append(f"{random.integers(2) if has_ids else ''} |x {values} |y {pairs}\n".lstrip())
    return "".join(lines).encode()


@st.composite
def binary_files(draw, folder):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    kinds = st.tuples(st.sampled_from(["dense", "sparse"]), st.sampled_from(["f", "d"]), st.integers(1, 3))
    streams = [
        io.StreamInformation("ab"[n], n, *each) for n, each in enumerate(draw(st.lists(kinds, min_size=1, max_size=2)))
    ]
    lengths = random.integers(1, 4, (len(streams), draw(st.integers(1, 4))))
    with io.CBFWriter(folder / "clean", streams, draw(st.integers(1, 200))) as writer:
        writer.write({each: [random.integers(0, 3, (n, each.dim)) for n in lengths[each.m_id]] for each in streams})
    return (folder / "clean").read_bytes()


TEXT_PIECES = st.binary(max_size=3) | st.sampled_from(
    [*(bytes([byte]) for byte in b"| \t\r\n#:.-+eExy01\x1a\0"), b"|#", b"|x", b"|y", b"e99", b"9" * 25, b"\xef\xbb\xbf"]
)
WORDS = st.binary(max_size=4) | st.sampled_from([0, 1, 2, 3, 2**31 - 1, 2**31, 2**32 - 1]).map(struct.Struct("<I").pack)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any")


def expected_from(reader, content):
    try:
        with np.errstate(all="ignore"):
            return reader(content)
    except Refused, struct.error:
        return None


@settings(max_examples=1000)
@given(spoiled(text_files(), TEXT_PIECES) | st.lists(TEXT_PIECES).map(b"".join), st.sampled_from([1, 150, 10**6]))
def test_any_text(folder, content, chunk_bytes):
    streams = {"x": dense(DENSE_DIM), "y": sparse(SPARSE_DIM)}
    deserializer = text_file(folder, content, streams, chunkSizeInBytes=chunk_bytes)
    expected = expected_from(plain_text, content)
    if expected is None:
        with pytest.raises(io.DataError, match=r"data\.ctf"):
            read_all(deserializer)
    else:
        assert read_all(deserializer) == {
            name: [np.array(each).tolist() for each in own] for name, own in expected.items()
        }


@settings(max_examples=300)
@given(spoiled(text_files(), TEXT_PIECES), st.sampled_from([1, 150, 10**6]), st.booleans(), st.booleans())
def test_any_text_with_faults_tolerated(folder, content, chunk_bytes, sized, skips_ids):
    streams = {"x": dense(DENSE_DIM), "y": sparse(SPARSE_DIM, defines_mb_size=sized)}
    deserializer = text_file(folder, content, streams, chunkSizeInBytes=chunk_bytes, skipSequenceIds=skips_ids)
    try:
        found = read_all(deserializer, max_errors=100)
    except io.DataError as error:
        assert re.search("no sequences|has none|no line has|UTF-16|every sequence", str(error))
    else:
        assert len(found["x"]) == len(found["y"]) and all(found["x"]) and all(found["y"])


def entries(sequence):
    """A sequence's length and non-zero values. A spoiled sparse stream can be too wide to be made dense."""
    if isinstance(sequence, list):
        cells = [(step, *cell) for step, sample in enumerate(sequence) for cell in sorted(sample.items())]
        return len(sequence), [cell for cell in cells if cell[2]]
    steps, indices = sequence.nonzero()
    return sequence.shape[0], [(step, index, sequence[step, index]) for step, index in zip(steps, indices, strict=True)]


@settings(max_examples=700)
@given(st.data())
def test_any_binary(folder, data):
    content = data.draw(spoiled(binary_files(folder), WORDS))
    (folder / "data.cbf").write_bytes(content)
    expected = expected_from(plain_binary, content)

    def read():
        source = io.MinibatchSource(io.CBFDeserializer(folder / "data.cbf"), randomize=False, max_sweeps=1)
        return {info.name: each.as_sequences() for info, each in source.next_minibatch(1000).items()}

    if expected is None:
        with pytest.raises(io.DataError, match=r"data\.cbf"):
            read()
    else:
        found = read()
        assert list(found) == list(expected)
        for name, sequences in expected.items():
            for ours, theirs in zip(map(entries, found[name]), map(entries, sequences), strict=True):
                assert ours[0] == theirs[0]
                np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-7)
