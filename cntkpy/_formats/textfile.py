"""Text files that people write, and the paths written in them."""

import os


def read_text(path: str | os.PathLike[str], limit: int | None = None) -> str:
    """A UTF-8 file without its BOM, every line ending in LF. Bytes that are not UTF-8 survive in paths and names."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(-1 if limit is None else limit + 1)
    if "\0" in text:
        raise ValueError(f"{os.fspath(path)}: holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8")
    if limit is not None and len(text) > limit:
        raise ValueError(f"{os.fspath(path)}: is longer than the limit of {limit:,} characters")
    return text


def native_path(path: str) -> str:
    """A path that may have been written on Windows. A file whose name really holds a backslash comes first."""
    return path if "\\" not in path or os.path.lexists(path) else path.replace("\\", os.sep)
