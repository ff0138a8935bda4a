"""Cuts config text into statements, entries and array items. Brackets and quotes shield what they hold."""

import re
from collections.abc import Iterator

from cntkpy._formats.config.text import Text
from cntkpy._formats.textfile import excerpt

MAX_NESTING = 100

_CLOSERS = {"[": "]", "{": "}", "(": ")", '"': '"'}
_GROUPING = r'[][{}()"]'
_BRACKET = re.compile(_GROUPING)
_KEY_END = re.compile(r'[=[{("]')
# The signs and dots that open a number or a path are no separators, though CNTK reads `(-1)` as 1.
_OWN_SEPARATOR = re.compile(r"[`~!@$%^&*|:;,?]|[-+](?![\d.]|inf)|\.(?![\d./\\])", re.IGNORECASE)
_NEXT_ENTRY = re.compile(r"[ \t]*[^\W\d][\w.]*[ \t]*=(?![=>])")
_NEXT_WORD = re.compile(r"[ \t]+[^\W\d]\w*[ \t]*(?:[\[{;,\n]|$)")
_NEXT_GROUP = re.compile(r'[ \t]*[\[{("]')
_MACRO_BODY = re.compile(r"\s*(?:=\s*|(?=[\[{]))")


def _describe(text: Text, offset: int) -> str:
    """A bracket, with the name written just before it."""
    before = text.string[max(0, offset - 200) : offset].rpartition("\n")[2]
    names = re.findall(r"[^\W\d]\w*", before)
    return f"{text.string[offset]!r}" + (f" after {excerpt(names[-1])}" if names else "")


def group_end(text: Text, start: int) -> int:
    """The offset just past the bracket or quote that closes the one at `start`."""
    string, openings, position = text.string, list[int](), start
    while match := _BRACKET.search(string, position):
        offset, position, mark = match.start(), match.end(), match[0]
        if mark == '"':
            position = string.find('"', position) + 1
            if not position:
                raise text.error(f"the quote {_describe(text, offset)} is never closed", offset)
        elif mark in _CLOSERS:
            openings.append(offset)
            if len(openings) > MAX_NESTING:
                raise text.error(f"{_describe(text, offset)} nests deeper than the limit of {MAX_NESTING}", offset)
        elif not openings:
            raise text.error(f"{_describe(text, offset)} closes nothing", offset)
        elif mark != _CLOSERS[string[opening := openings.pop()]]:
            raise text.error(f"{mark!r} does not match {_describe(text, opening)} ({text.location(opening)})", offset)
        if not openings:
            return position
    raise text.error(f"{_describe(text, openings[-1])} is never closed", openings[-1])


def is_group(text: Text, openers: str = "[{(") -> bool:
    """Whether all of `text` lies in one pair of brackets, or of quotes if `openers` has them."""
    return bool(text.string) and text.string[0] in openers and group_end(text, 0) == len(text.string)


def unquote(text: Text) -> Text:
    return text.slice(1, len(text.string) - 1) if is_group(text, '"') else text


def _contents(text: Text, separator: str) -> tuple[Text, str]:
    """What is inside the brackets around `text`, if it has any, and the separator that holds there."""
    if not is_group(text):
        return text, separator
    own = _OWN_SEPARATOR.match(text.string, 1)
    return text.slice(2 if own else 1, len(text.string) - 1), own[0] if own else separator


def _split(text: Text, separator: str, items: bool) -> Iterator[Text]:
    text, separator = _contents(text, separator)
    marks = re.compile(f"(?P<separator>[,\n{re.escape(separator)}]+)|{_GROUPING}")
    string, start, position = text.string, 0, 0
    while match := marks.search(string, position):
        if match["separator"]:
            stop, position = match.span()
        else:
            stop = position = group_end(text, match.start())
            if not items and match[0] == "(" and (body := _MACRO_BODY.match(string, position)):
                position = body.end()
                continue
            # What follows a group needs no separator, unless it merely goes on: `copy (1).txt`.
            if items:
                follows = _NEXT_GROUP.match(string, position)
            else:
                follows = _NEXT_ENTRY.match(string, position) or (
                    None if match[0] == "(" else _NEXT_WORD.match(string, stop)
                )
            if not follows:
                continue
        if (piece := text.trimmed(start, stop)).string:
            yield piece
        start = position
    if (piece := text.trimmed(start, len(string))).string:
        yield piece


def split_statements(text: Text) -> Iterator[Text]:
    """The statements of a block, with or without its brackets. A macro's head and body stay together."""
    return _split(text, ";", items=False)


def split_items(text: Text, separator: str = ":") -> Iterator[Text]:
    """The items of an array or argument list, with or without its brackets. Quotes and repeats are left in."""
    return _split(text, separator, items=True)


def split_entry(statement: Text) -> tuple[str, Text]:
    """The key and the value of a statement. The key is empty if it opens with a bracket."""
    string = statement.string
    match = _KEY_END.search(string)
    if not match:
        return string, Text.at("true", statement.location())
    key = string[: match.start()].rstrip()
    value = statement.trimmed(match.end() if match[0] == "=" else match.start(), len(string))
    if not value.string:
        raise statement.error(f"{excerpt(key)} has no value after '='; a block's bracket must open on the same line")
    if not key and match[0] == "=":
        raise statement.error(f"there is no key before {excerpt(string)}")
    return key, value
