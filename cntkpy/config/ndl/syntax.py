"""Parses NDL statements. The config syntax has already dealt with comments, separators and brackets."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cntkpy._formats.config import Location, Text, split_items, split_statements
from cntkpy._formats.config.syntax import group_end, is_group, unquote
from cntkpy._formats.textfile import excerpt

_NAME = r"[^\W\d]\w*"
_ASSIGNMENT = re.compile(rf"({_NAME})\s*(?:=\s*|(?=\[))")
_CALL = re.compile(rf"({_NAME})\s*(?=\()")
_STRAY = re.compile(r'[][{}()"=]')
NAME = re.compile(_NAME)


class Word(NamedTuple):
    """A number, a name, or the value of an option."""

    text: str
    is_quoted: bool
    location: Location


class Array(NamedTuple):
    items: list[Expression]
    location: Location


class Invocation(NamedTuple):
    name: str
    arguments: list[Expression]
    options: dict[str, Expression]  # by folded name
    location: Location


Expression = Word | Array | Invocation


class Assignment(NamedTuple):
    name: str  # empty for a bare call
    value: Expression
    location: Location


class Macro(NamedTuple):
    name: str
    parameters: list[str]
    body: list[Assignment]
    location: Location


def _rest(text: Text, start: int) -> Text:
    return text.trimmed(start, len(text.string))


def key_and_value(statement: Text) -> tuple[str, Text]:
    """The two sides of ``name = value``. Any other statement has an empty name."""
    match = _ASSIGNMENT.match(statement.string)
    return (match[1], _rest(statement, match.end())) if match else ("", statement)


def _invocation(name: str, listed: Text, location: Location) -> Invocation:
    call = Invocation(name, [], {}, location)
    for item in split_items(listed, ","):
        key, value = key_and_value(item)
        if not value.string:
            raise item.error(f"the option {key} of {name} has no value")
        if key:
            call.options[key.casefold()] = _expression(value)
        else:
            call.arguments.append(_expression(value))
    return call


def _expression(text: Text) -> Expression:
    if is_group(text, '"'):
        return Word(unquote(text).string, True, text.location())
    if is_group(text, "({"):
        return Array([_expression(item) for item in split_items(text)], text.location())
    if (call := _CALL.match(text.string)) and is_group(listed := _rest(text, call.end())):
        return _invocation(call[1], listed, text.location())
    if _STRAY.search(text.string):
        raise text.error(f"expected a number, a name, a call or a list, got {excerpt(text.string)}")
    return Word(text.string, False, text.location())


def _macro_parts(statement: Text) -> tuple[str, Text, Text] | None:
    """The name, the parameter list and the body, if the statement defines a macro."""
    head = _CALL.match(statement.string)
    if not head or (end := group_end(statement, head.end())) == len(statement.string):
        return None
    body = _rest(statement, end)
    return head[1], statement.slice(head.end(), end), _rest(body, 1) if body.string[0] == "=" else body


def macros_among(statements: Iterable[Text]) -> Iterator[Text]:
    return (statement for statement in statements if _macro_parts(statement))


def _assignment(statement: Text) -> Assignment:
    if parts := _macro_parts(statement):
        raise statement.error(f"the macro {parts[0]} cannot be defined inside another")
    name, text = key_and_value(statement)
    if not text.string:
        raise statement.error(f"{name} has no value after '='")
    if not name and not _CALL.match(text.string):
        raise statement.error(f"expected name = value or a macro, got {excerpt(statement.string)}")
    if is_group(text, "["):
        raise statement.error(f"{name} is a section; choose the sections that make the script with load and run")
    return Assignment(name, _expression(text), statement.location())


def parse(statement: Text) -> Assignment | Macro:
    parts = _macro_parts(statement)
    if parts is None:
        return _assignment(statement)
    name, listed, body = parts
    parameters = [item.string for item in split_items(listed, ",")]
    if wrong := [parameter for parameter in parameters if not NAME.fullmatch(parameter)]:
        raise statement.error(f"a parameter of the macro {name} must be a name, not {excerpt(wrong[0])}")
    if is_group(body, "[{"):
        return Macro(name, parameters, list(map(_assignment, split_statements(body))), statement.location())
    if not _CALL.match(body.string):
        raise statement.error(f"the macro {name} needs a body: statements in brackets, or one call")
    local = "" if name.casefold() in map(str.casefold, parameters) else name
    return Macro(name, parameters, [Assignment(local, _expression(body), body.location())], statement.location())
