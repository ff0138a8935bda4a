"""What names stand for, and how they are looked up."""

import re
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from cntkpy._formats.config import ConfigError, Location
from cntkpy._formats.textfile import excerpt
from cntkpy.config.ndl.syntax import Word

MAX_ALIAS_DEPTH = 200

NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|1\.?#inf)", re.IGNORECASE)
_serials = count()


@dataclass(eq=False)
class Scope:
    """The top level, or one call of a macro. It stands for that call's result."""

    path: str
    location: Location
    top: Scope | None = None
    symbols: dict[str, Symbol] = field(default_factory=dict)  # by folded name
    result: Symbol | None = None

    def name_of(self, local: str) -> str:
        return f"{self.path}.{local}" if self.path else local


@dataclass(eq=False)
class Node:
    """One call of a function."""

    name: str
    function: str  # as it was written
    arguments: list[Symbol]
    options: dict[str, Symbol]
    location: Location
    is_nested: bool  # in the arguments of another call

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.location, f"{self.name} = {self.function}(...): {message}")


class Group(NamedTuple):
    items: list[Symbol]


class Reference:
    """A word in its scope: a name, or else itself. A name is looked up when all are known."""

    def __init__(self, word: Word, scope: Scope) -> None:
        self.word, self.scope, self.serial = word, scope, next(_serials)
        self.is_literal = word.is_quoted or bool(NUMBER.fullmatch(word.text))
        self._target: Symbol | None = self if self.is_literal else None
        self._is_busy = False

    def error(self, message: str) -> ConfigError:
        within = f" (in {self.scope.path})" if self.scope.path else ""
        return ConfigError(self.word.location, f"{excerpt(self.word.text)} {message}{within}")

    def target(self, depth: int = 0) -> Symbol:
        """What it comes to. An undefined name comes to itself, for it may be a word such as `uniform`."""
        if self._target is None:
            if self._is_busy:
                raise self.error("is circular: it is defined as itself")
            if depth > MAX_ALIAS_DEPTH:
                raise self.error(f"is reached through more than the limit of {MAX_ALIAS_DEPTH} other names")
            self._is_busy = True
            self._target = self._look_up(depth + 1) or self
        return self._target

    def _look_up(self, depth: int) -> Symbol | None:
        first, *rest = self.word.text.casefold().split(".")
        found = self.scope.symbols.get(first)
        is_global = found is None
        if is_global and self.scope.top is not None:
            found = self.scope.top.symbols.get(first)
        if isinstance(found, Reference) and found.is_literal:
            if is_global:
                raise self.error("is a top-level value, which a macro sees only if it is passed as an argument")
            if found.serial > self.serial:
                raise self.error("is used before its definition, which only a node can be")
        for part in rest:
            found = found.target(depth) if isinstance(found, Reference) else found
            found = found.symbols.get(part) if isinstance(found, Scope) else None
        return found.target(depth) if isinstance(found, Reference) else found


Symbol = Scope | Node | Group | Reference


def value_of(symbol: Symbol) -> Node | Group | Reference:
    """With names looked up, and macro calls replaced by their results."""
    seen = set()
    while True:
        symbol = symbol.target() if isinstance(symbol, Reference) else symbol
        if not isinstance(symbol, Scope):
            return symbol
        assert symbol.result is not None
        if symbol in seen:
            raise ConfigError(symbol.location, f"{symbol.path} is circular: it is its own result")
        seen.add(symbol)
        symbol = symbol.result


def defined_value(symbol: Symbol) -> Node | Group | Reference:
    value = value_of(symbol)
    if isinstance(value, Reference) and not value.is_literal and value.word.text.casefold() not in ("true", "false"):
        raise value.error("is not defined")
    return value
