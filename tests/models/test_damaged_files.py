"""Whatever has happened to a file, loading it gives a model or an error that blames the file."""

import contextlib
import io
import pickle
import struct
import warnings
from functools import cache
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from legacy_writer import LegacyFile, pack, shape, text
from model_cases import cases
from model_runs import outputs_of
from test_legacy_files import convolutional, recurrent

import cntkpy as C
from cntkpy._formats import dictionary
from cntkpy._formats.dictionary import Int32, ModelFileError, StoredAxis, StoredShape
from cntkpy._formats.v2.writing import to_dictionary

CASES = cases(C)
ODD_VALUES = [
    None,
    True,
    0,
    1,
    2,
    5,
    31,
    57,
    2**31,
    2**63,
    Int32(-1),
    Int32(-7),
    0.0,
    -1.0,
    float("nan"),
    "",
    "x",
    [],
    {},
]
ODD_VALUES += [StoredShape(sizes) for sizes in [(), (0,), (-1,), (-2,), (-3, 2), (7,), (1, 1, 1), (2**40, 2**40)]]
ODD_VALUES += [StoredAxis(number, "a", True) for number in (0, 3, -4, 2**31 - 1, 2**31 - 2, 2**31 - 5)]
ODD_VALUES += [[0], [True] * 5, np.ones(3, np.float32)]


def encoded(values):
    file = io.BytesIO()
    dictionary.write(file, values)
    return file.getvalue()


@cache
def saved(name):
    return encoded(to_dictionary(CASES[name]()))


def decoded(name):
    return dictionary.decode(memoryview(saved(name)))


FILES = {"v2": lambda: saved("GRU"), "recurrent": lambda: recurrent(31), "convolutional": lambda: convolutional(18)}


def survives(data):
    try:
        model = C.load_model(data)
    except ModelFileError:
        return
    variables = [x for call in C.logging.depth_first_search(model, bool, -1) for x in getattr(call, "outputs", [call])]
    if all(abs(prod(x.shape)) < 10**5 for x in variables):
        with (
            contextlib.suppress(ValueError, TypeError, RuntimeError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            outputs_of(model)


@pytest.mark.parametrize("kind", FILES)
def test_a_cut_file_is_refused(kind):
    data = FILES[kind]()
    for size in range(0, len(data), 11):
        with pytest.raises(ModelFileError, match=r"cut short|damaged" if size > 8 else "cannot load"):
            C.load_model(data[:size])


@settings(max_examples=300)
@given(st.sampled_from(sorted(FILES)), st.randoms(use_true_random=True))
def test_changed_bytes(kind, random):
    data = bytearray(FILES[kind]())
    for _ in range(random.choice([1, 1, 3])):
        data[random.randrange(len(data))] = random.choice([0, 1, 2, 127, 128, 255, random.randrange(256)])
    survives(data)


def places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutate(model, random):
    listed = list(places(model))
    holder, key = random.choice([(x, key) for x, key in listed if key not in ("type", "version", "name")])
    alike = [x[k] for x, k in listed if type(x[k]) is type(holder[key]) and not isinstance(x[k], dict | list)]
    odd = [value for value in ODD_VALUES if type(value) is type(holder[key])]
    holder[key] = random.choice(random.choice([alike, odd, odd, ODD_VALUES]) or ODD_VALUES)
    if random.random() < 0.1:
        del holder[key]


@settings(max_examples=400)
@given(st.sampled_from(sorted(CASES)), st.randoms(use_true_random=True))
def test_changed_entries(name, random):
    model = decoded(name)
    mutate(model, random)
    survives(encoded(model))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "not a CNTK model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html>", "not a CNTK model"),
        (b"\x08\x07\x12\x04CNTK\x1a\x032.7", "ModelFormat.ONNX"),
        (pickle.dumps({"weights": [1]}), "not a CNTK model"),
        (text("BCKP", "BVersion"), "not a CNTK model"),
        (b"ktnc" + struct.pack("<I", 2**32 - 1) + b"\x08\x02\x12", "cut short"),
    ],
)
def test_foreign_files(data, complaint, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ValueError, match=f"cannot load .*file: .*{complaint}"):
        C.load_model(tmp_path / "file")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda model: model.update(version=4), "newer"),
        (lambda model: model.update(cntkpy_version=2), "later release"),
        (lambda model: model.update(Learners=[]), "checkpoint"),
        (lambda model: model["primitive_functions"][0].update(op=500), r"operation number 500 \(Times"),
        (lambda model: model["primitive_functions"][0]["attributes"].clear(), "'outputRank': it is missing"),
        (lambda model: model["primitive_functions"][0]["inputs"].pop(), "does not take 1 operands"),
        (lambda model: model["inputs"][0].update(shape=StoredShape((2**19, 2**20))), "variable Parameter"),
    ],
)
def test_what_is_wrong_is_named(change, complaint):
    model = decoded("times")
    change(model)
    with pytest.raises(ModelFileError, match=complaint):
        C.load_model(encoded(model))


def test_sizes_are_checked_against_the_file():
    file = LegacyFile(31)
    matrix = b"d" + text("BMAT") + pack("Q", 4) + text("") + pack("iQQ", 0, 2**20, 2**19)
    file.node("LearnableParameter", "W", payload=pack("f", 1) + shape(2**19, 2**20) + matrix)
    with pytest.raises(ModelFileError, match=f"{2**41} more bytes are due"):
        C.load_model(file.bytes())


@pytest.mark.parametrize(("operation", "codes"), [("RowStack", "i"), ("TransposeDimensions", "ii")])
def test_a_far_axis_is_refused_at_once(operation, codes):
    file = LegacyFile(31)
    file.node(operation, "z", file.input("x", 2), payload=pack(codes, *[2**30] * len(codes)))
    with pytest.raises(ModelFileError, match=f"no axis {2**30}"):
        C.load_model(file.bytes())


def test_nesting_is_limited():
    nest = []
    for _ in range(dictionary.MAX_NESTING - 1):
        nest = [nest]
    assert dictionary.decode(memoryview(encoded({"a": nest}))) == {"a": nest}
    with pytest.raises(ValueError, match="30 deep"):
        encoded({"a": [nest]})
