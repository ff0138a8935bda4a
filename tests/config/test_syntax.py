import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntkpy._formats.config import Config, ConfigError, Location, source_from_string, split_items

parse = Config.from_string


def entries(config):
    return {key: str(config[key]) for key in config}


def items(text):
    return [str(item) for item in parse(f"x = {text}")["x"].as_array()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1\nb = 2;c\t=\t3,d=4;", {"a": "1", "b": "2", "c": "3", "d": "4"}),
        ("verbose", {"verbose": "true"}),
        ("Rate=1; RATE=2", {"Rate": "2"}),
        ('a = " x; y, [ "', {"a": " x; y, [ "}),
        ('a = ""; b = "c:\\new\\"', {"a": "", "b": "c:\\new\\"}),
        ("a = f(x; y, z); b = {1,\n2}", {"a": "f(x; y, z)", "b": "{1,\n2}"}),
        ('a = [x=1] b = "2" c = (3) d = [] e', {"a": "[x=1]", "b": "2", "c": "(3)", "d": "[]", "e": "true"}),
        ("a[x=1]", {"a": "[x=1]"}),
        ("[a=1; b=2]", {"a": "1", "b": "2"}),
        ("[|a=1;2|b=3]", {"a": "1;2", "b": "3"}),
        ("file = data (1).ctf; other = a[1].ctf", {"file": "data (1).ctf", "other": "a[1].ctf"}),
        ("a = b = c", {"a": "b = c"}),
        ("# top\na = 1 # one [\n\t# more\nb = x#y\t# two", {"a": "1", "b": "x#y"}),
        ('a = "x #y" # "note"', {"a": "x #y"}),
        ("\ufeffa=1\r\n\r\nb=2\rc=3", {"a": "1", "b": "2", "c": "3"}),
        ("", {}),
    ],
)
def test_entries(text, expected):
    assert entries(parse(text)) == expected


def test_keys_are_inherited_outwards_in_any_case():
    inner = parse("a=1; b=1; outer=[b=2; inner=[c=3]]")["OUTER"].as_block()["Inner"].as_block()
    assert [inner[key].as_int() for key in "ABC"] == [1, 2, 3]
    assert ("a" in inner, inner.has_own("a"), inner.has_own("C"), "d" in inner) == (True, False, True, False)


def test_an_inherited_block_sees_the_block_that_asked_for_it():
    train = parse("reader=[dim=2]; train=[file=a.txt]")["train"].as_block()
    assert str(train["reader"].as_block()["file"]) == "a.txt"


def test_default_selects_the_built_in_value_and_stops_inheritance():
    config = parse("size=5; choice=default; block=[size=default; other=$choice$]")
    block = config["block"].as_block()
    assert (block.get("size", 7).as_int(), block.get("other", 8).as_int(), config.get("size", 7).as_int()) == (7, 8, 5)
    with pytest.raises(ConfigError, match="block: size is required"):
        block["size"]


def test_blocks_merge_at_every_depth():
    config = parse("t = { a=1; sgd=[x=1; y=2] }\nt = [sgd=[y=3]]\nt = [b=4]")
    block = config["t"].as_block()
    assert entries(block["sgd"].as_block()) == {"x": "1", "y": "3"}
    assert list(block) == ["a", "sgd", "b"]
    assert block["sgd"].as_block()["y"].location.line == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t=[a=1]; t={b=2}", {"b": "2"}),
        ("t=5; t=[b=2]", {"b": "2"}),
        ("base=[a=1]; t=$base$; t=[b=2]", {"a": "1", "b": "2"}),
    ],
)
def test_only_a_square_bracket_merges_and_only_into_a_block(text, expected):
    assert entries(parse(text)["t"].as_block()) == expected


def test_names_are_replaced_late_and_recursively():
    config = parse('file=$Dir$/$name$$name$.txt; dir="$root$/data"; root=a; name=x; root=b')
    assert str(config["file"]) == "b/data/xx.txt"


def test_a_block_does_not_see_its_own_keys_through_dollars():
    assert str(parse("x=1; b=[x=2; y=$x$]")["b"].as_block()["y"]) == "1"


@pytest.mark.parametrize("text", ["$5 and $6", "cost$", "$open", "$a b$", "$$"])
def test_a_dollar_that_opens_no_name_stays(text):
    assert str(parse(f"x={text}")["x"]) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.8*3:0.1", ["0.8", "0.8", "0.8", "0.1"]),
        ("a * 2 : b", ["a", "a", "b"]),
        ('"a:b"', ["a", "b"]),
        ('"c:\\a":"*"', ["c:\\a", "*"]),
        ("(;a:b;c)", ["a:b", "c"]),
        ("{5, 5,\n3}", ["5", "5", "3"]),
        ("((1:2):(3*4))", ["(1:2)", "(3*4)"]),
        ("(-1)", ["-1"]),
        ("(.5:-.5)", [".5", "-.5"]),
        ("(-a-b)", ["a", "b"]),
        ("(..\\a, ./b)", ["..\\a", "./b"]),
        ("(_a:b)", ["_a", "b"]),
        ("()", []),
    ],
)
def test_arrays(text, expected):
    assert items(text) == expected


def test_a_schedule_repeats_its_last_item():
    schedule = parse("rate = 0.8*2:0.1")["rate"].as_schedule()
    assert [schedule[epoch].as_float() for epoch in (0, 1, 2, 99)] == [0.8, 0.8, 0.1, 0.1]


@pytest.mark.parametrize("text", ["([a=1]:[a=2])", "({a=1}\n:{a=2})", "[[a=1] [a=2]]", "[a=1]:[a=2]"])
def test_arrays_of_blocks(text):
    blocks = parse(f"b=7; x={text}")["x"].as_blocks()
    assert [(block["a"].as_int(), block["b"].as_int()) for block in blocks] == [(1, 7), (2, 7)]


@pytest.mark.parametrize("text", ["[a=1:2; b=[c=1]]", "([a=1:2])"])
def test_one_block_is_an_array_of_one(text):
    assert [str(block["a"]) for block in parse(f"x={text}")["x"].as_blocks()] == ["1:2"]


def test_conversions():
    config = parse('yes=T:true:TRUE:1; no=f:False:0; empty=""; n=-007; x=1e3:.5:5.:1#INF:-1.#INF; kind=SPARSE')
    assert [item.as_bool() for item in config["yes"].as_array()] == [True] * 4
    assert [item.as_bool() for item in [*config["no"].as_array(), config["empty"]]] == [False] * 4
    assert config["n"].as_int() == -7
    assert [item.as_float() for item in config["x"].as_array()] == [1000, 0.5, 5, math.inf, -math.inf]
    assert config["kind"].as_choice("dense", "sparse") == "sparse"


def test_dictionaries_keep_their_strings_and_objects(tmp_path):
    path = tmp_path / "a$b$ #(1);.ctf"
    config = Config.of({"File": path, "on": True, "type": int, "none": None, "in": {"x": {"dim": 3}}, "v": [1, "a:b"]})
    stream = config["IN"].as_block()["x"].as_block()
    assert (stream["file"].as_path(), stream["dim"].as_int(), stream["on"].as_bool()) == (str(path), 3, True)
    assert (config["type"].as_object(), config.find("none")) == (int, None)
    assert [str(item) for item in config["v"].as_array()] == ["1", "a:b"]
    assert [key for key, _ in config.blocks()] == ["in"]
    with pytest.raises(ConfigError, match=r"config dictionary: in\.x\.dim: expected at least 4"):
        stream["dim"].as_int(4)


def test_statements_of_another_language_keep_their_lines():
    config = parse(
        "n = 4\nnet = [\n  # a macro\n  Layer(x, d)\n  {\n y = Tanh(x)\n  }\n"
        "  Twice(x) =\n Plus(x, x); a = Input($n$)\n]\n"
        "net = [ b = Layer(a,\n 2) ]",
        "net.cntk",
    )
    statements = config["net"].statements()
    assert [(" ".join(text.string.split()), text.location().line) for text in statements] == [
        ("Layer(x, d) { y = Tanh(x) }", 4),
        ("Twice(x) = Plus(x, x)", 8),
        ("a = Input(4)", 9),
        ("b = Layer(a, 2)", 11),
    ]
    assert statements[0].location(statements[0].string.index("Tanh")) == Location("net.cntk", 6)
    assert list(config["net"].as_block()) == ["Layer", "Twice", "a", "b"]


def test_argument_lists_keep_signs_and_colons():
    arguments = split_items(source_from_string('(-1, f(a, b), tag="x,y", 1:2)'), ",")
    assert [text.string for text in arguments] == ["-1", "f(a, b)", 'tag="x,y"', "1:2"]


def doubling(seed):
    return f"v0={seed}\n" + "".join(f"v{i + 1}=$v{i}$$v{i}$\n" for i in range(80)) + "x=$v80$"


@pytest.mark.parametrize(
    ("text", "read", "message"),
    [
        ("a=1\nx=[\nb=2", str, r"line 2: '\[' after 'x' is never closed"),
        ("x=[\nb=f(2\n]", str, r"line 3: '\]' does not match '\(' after 'f' \(c.cntk, line 2\)"),
        ("x=1\ny=2]", str, r"line 2: '\]' after 'y' closes nothing"),
        ('\nx="abc', str, "line 2: the quote .* after 'x' is never closed"),
        ("\n\nx =\n[a=1]", str, "line 3: 'x' has no value"),
        ("= 1", str, "line 1: there is no key"),
        ("x=[\n\na=$b$]", str, r"line 3: \$b\$ is not defined"),
        ("x=[b=1; a=$b$]", str, r"\$b\$ is not defined"),
        ("x=$a$\na=$b$\nb=$A$", str, r"line 3: \$A\$ is recursive: x -> a -> b -> A"),
        ("x=$x$", str, "recursive: x -> x"),
        ("b=[1\n2]\nx=$b$", str, r"line 3: \$b\$ stands for several lines"),
        ("y=1", str, "x is missing"),
        ("\nx=1e3", lambda value: value.as_int(), "line 2: x: expected a whole number .*'1e3'"),
        ("x=2.0", lambda value: value.as_int(), "expected a whole number"),
        ("x=1_0", lambda value: value.as_float(), "expected a number"),
        ("x=yes", lambda value: value.as_bool(), "expected true or false"),
        ("x=c", lambda value: value.as_choice("a", "b"), "expected one of a, b"),
        ("x=5", lambda value: value.as_block(), "expected a block"),
        ("x=1:2*y", lambda value: value.as_array(), r"x\[1\]'s repeat count"),
        ("x=[\ny=[\nz=q]]", lambda v: v.as_block()["y"].as_block()["z"].as_int(), r"line 3: x\.y\.z: expected"),
        ("x=1*99999999999", lambda value: value.as_array(), "limit of 1,000,000 items"),
        ("x=" + "[" * 101 + "]" * 101, str, "limit of 100"),
        ("".join(f"v{i}=$v{i + 1}$\n" for i in range(500)) + "x=$v0$", str, "limit of 100 names"),
        (doubling("ha"), str, "longer than 65,536"),
        ("a=" + "z" * 60000 + "\n" + ("x=[" + "$a$" * 100 + "]\n") * 50, str, "past 8,388,608"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors_give_file_line_and_name(text, read, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read(parse(text, "c.cntk")["x"])
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith("c.cntk")


def test_each_name_is_expanded_once():
    assert str(parse(doubling('""'))["x"]) == ""


def read_everything(config, depth=3):
    for key in config:
        value = config.get(key, "")
        assert value.location.file == "config text"
        assert len(value.text.origins) == value.text.string.count("\n") + 1
        value.as_array()
        if depth and value.is_block:
            read_everything(value.as_block(), depth - 1)


@given(st.lists(st.sampled_from([*'ab=;,:*$#"[]{}()-. \n\r2', "$a$", "a=", "b=[", "]\n"]), max_size=25))
def test_any_text_is_read_or_refused(pieces):
    try:
        read_everything(parse("".join(pieces)))
    except ConfigError as error:
        assert error.location.line > 0


names = st.from_regex(r"[a-h]{1,3}", fullmatch=True)
trees = st.recursive(st.text("ab ;,:#[(=\\", max_size=5), lambda inner: st.dictionaries(names, inner, max_size=3))


@given(st.dictionaries(names, trees, max_size=4), st.sampled_from(["\n", ";", " , ", " # note\r\n"]))
def test_a_written_tree_reads_back(tree, separator):
    def write(node):
        if isinstance(node, str):
            return f'"{node}"'
        return "[ " + separator.join(f"{key} = {write(child)}" for key, child in node.items()) + " ]"

    def check(config, node):
        assert list(config) == list(node)
        for key, child in node.items():
            if isinstance(child, str):
                assert str(config[key.upper()]) == child
            else:
                check(config[key].as_block(), child)

    check(parse(write(tree)), tree)
