from pathlib import Path

import pytest

from cntkpy._formats.config import Config, ConfigError, Location, source_from_file


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text, encoding="utf-8"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text.encode(encoding))
        return Path(name)

    return write


def test_includes_splice_in_place_and_keep_their_own_lines(write):
    write("a.cntk", "# first\nx = 1\ny = 1")
    write("b.cntk", "z = 2")
    block = Config.of(write("main.cntk", "t = [\nx = 0\n  include = a.cntk+b.cntk # both\ny = 3\n]"))["t"].as_block()
    assert [(block[key].as_int(), block[key].location) for key in "xyz"] == [
        (1, Location("a.cntk", 2)),
        (3, Location("main.cntk", 4)),
        (2, Location("b.cntk", 1)),
    ]


def test_a_file_is_included_once(write):
    write("common.cntk", "x = 1")
    assert Config.from_string("include=common.cntk\nx = 2\ninclude=./common.cntk")["x"].as_int() == 2


def test_an_include_is_also_looked_for_beside_its_file(write):
    write("sub/common.cntk", "x = 1")
    assert Config.from_file(write("sub/main.cntk", 'include="common.cntk"'))["x"].as_int() == 1


def test_a_file_saved_on_windows(write):
    write("sub/more.cntk", "# caf\xe9\r\ndir = .\\sub\r\n", "cp1252")
    write("sub/data.txt", "found")
    config = Config.from_file(write("w.cntk", "include=sub\\more.cntk\r\nfile\t=\t$dir$\\data.txt\r\n", "utf-8-sig"))
    assert Path(config["file"].as_path()).read_text() == "found"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ninclude=loop.cntk", "loop.cntk, line 1: include is recursive: main.cntk -> loop.cntk -> main.cntk"),
        ("\ninclude=gone.cntk", "main.cntk, line 2: cannot read .*gone.cntk"),
        ("d=.\ninclude=$d$/loop.cntk", r"main.cntk, line 2: include cannot use \$name\$"),
        ("include=wide.cntk", "wide.cntk.*UTF-16.*save it as UTF-8"),
        ("include=0.cntk", "limit of 50 files"),
        pytest.param("#" * (2**23 + 1), "limit of 8,388,608 characters", id="long"),
    ],
)
def test_bad_files(write, text, message):
    write("loop.cntk", "include=main.cntk")
    write("wide.cntk", "x=1", "utf-16")
    for number in range(60):
        write(f"{number}.cntk", f"include={number + 1}.cntk")
    with pytest.raises(ConfigError, match=message):
        Config.from_file(write("main.cntk", text))


def test_arguments_join_left_to_right(write):
    write("run/a.cntk", "x=1; y=1; train=[SGD=[maxEpochs=9; size=$y$]]")
    write("run/b.cntk", "x=2")
    arguments = ["currentDirectory=run", "x=0", "CONFIGFILE=a.cntk+b.cntk", "y=5", "train=[SGD=[maxEpochs=3]]"]
    config = Config.from_arguments(arguments)
    sgd = config["train"].as_block()["SGD"].as_block()
    assert [sgd[key].as_int() for key in ("x", "size", "maxEpochs")] == [2, 5, 3]
    assert str(sgd["maxEpochs"].location) == "command line, argument 5"
    assert Path.cwd().name == "run"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["configFile=a.cntk", "configFile=./a.cntk"], "argument 2: .*read already"),
        (["currentDirectory=gone"], "argument 1: currentDirectory"),
        (["x=1", "y="], "argument 2: 'y' has no value"),
    ],
)
def test_bad_arguments(write, arguments, message):
    write("a.cntk", "x=1")
    with pytest.raises(ConfigError, match=message):
        Config.from_arguments(arguments)


def test_another_file_takes_names_from_a_config(write):
    config = Config.from_string("dim = 4; run = outer")
    inner = Config.from_text(source_from_file(write("net.ndl", "\nx = Input($dim$)")), config)
    assert (str(inner["x"]), inner["x"].location, str(inner["run"])) == ("Input(4)", Location("net.ndl", 2), "outer")
