"""`--help` explains every command, with an example that the command accepts."""

import re
import shlex
import subprocess
import sys
from types import ModuleType

import pytest

from cntkpy import cli
from cntkpy.cli import data

COMMANDS: dict[str, ModuleType] = cli.COMMANDS | {"data check": data.check, "data convert": data.convert}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name, capsys, monkeypatch):
    with pytest.raises(SystemExit, match="0"):
        cli.main([*name.split(), "--help"])
    examples = re.findall(rf"^(?:Example:)? +cntkpy ({name} .*)", capsys.readouterr().out, re.MULTILINE)
    assert examples
    for module in COMMANDS.values():
        monkeypatch.setattr(module, "run", lambda options: 7, raising=False)
    assert all(cli.main(shlex.split(example)) == 7 for example in examples)


@pytest.mark.parametrize("arguments", [[], ["data"]])
def test_without_a_command_they_are_listed(arguments, capsys):
    assert cli.main(arguments) == 2
    assert "    convert " in capsys.readouterr().out


def test_a_closed_pipe_is_no_error(tmp_path):
    (tmp_path / "a.ctf").write_text("|x one\n" * 10000)
    command = [sys.executable, "-m", "cntkpy", "data", "check", tmp_path / "a.ctf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
