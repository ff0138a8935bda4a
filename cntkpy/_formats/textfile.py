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


def listed_path(path: str, list_path: str, prefix: str = "", directory: str = "") -> str:
    """A path found in a list of files, made absolute from `directory` or the working one, which may later change.

    It goes after `prefix`; without one, a leading `...` is the list's folder.
    """
    if prefix:
        path = f"{prefix}/{path}"
    elif path.startswith("..."):
        path = f"{os.path.dirname(list_path) or '.'}/{path[3:].lstrip('/')}"
    return native_path(os.path.join(directory or os.getcwd(), path))


def numbered_lines(path: str | os.PathLike[str]) -> list[tuple[int, str]]:
    """The lines that are not blank, trimmed, with their numbers from 1."""
    return [(number, text) for number, line in enumerate(read_text(path).split("\n"), 1) if (text := line.strip())]


def line_error(path: str | os.PathLike[str], line: int, message: str) -> ValueError:
    return ValueError(f"{os.fspath(path)}, line {line}: {message}")


def excerpt(string: str) -> str:
    """The start of a user's text, quoted for an error message."""
    return repr(string if len(string) <= 60 else string[:57] + "...")


def read_names(path: str | os.PathLike[str]) -> dict[str, int]:
    """A list of labels or states, one on a line, numbered from 0 in order. Blank lines do not count."""
    names: dict[str, int] = {}
    for number, name in numbered_lines(path):
        if name in names:
            raise line_error(path, number, f"{excerpt(name)} is listed twice")
        names[name] = len(names)
    if not names:
        raise ValueError(f"{os.fspath(path)}: lists no names")
    return names
