import pytest

from cntkpy.cli import main
from cntkpy.cli.data import table, text, writing


@pytest.fixture
def data(tmp_path, monkeypatch, capsys):
    """Runs `cntkpy data ...` in an empty folder, after writing the files given by name (with _ for the dot)."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content.encode() if isinstance(content, str) else content)
        found = main(["data", *command.split()])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(text, "PIECE_BYTES", 30)
        monkeypatch.setattr(table, "PIECE_BYTES", 30)
        monkeypatch.setattr(writing, "VALUES_AT_ONCE", 5)
