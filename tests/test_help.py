"""`--help` explains every command, with an example that the command accepts."""

import re
import shlex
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
