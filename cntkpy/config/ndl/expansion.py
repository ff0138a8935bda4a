"""Runs a script's statements, with macros expanded in place. That gives its nodes, names and groups."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import count

from cntkpy._formats.config import ConfigError, Location, Text
from cntkpy._formats.textfile import excerpt
from cntkpy.config.ndl.functions import FUNCTIONS
from cntkpy.config.ndl.symbols import Group, Node, Reference, Scope, Symbol, defined_value, value_of
from cntkpy.config.ndl.syntax import Array, Assignment, Expression, Invocation, Macro, Word, parse

MAX_DEPTH = 100  # of calls, lists and macros within one another
MAX_TERMS = 250_000  # calls, arguments and list items, after expansion
MAX_NAME_LENGTH = 1000

_TAGS = {"feature": "features", "label": "labels", "criterion": "criteria", "criteria": "criteria", "output": "outputs"}
_LISTS = {
    "featurenodes": "features",
    "labelnodes": "labels",
    "criterionnodes": "criteria",
    "criterianodes": "criteria",
    "evalnodes": "evaluation",
    "evaluationnodes": "evaluation",
    "outputnodes": "outputs",
}


def _node(symbol: Symbol, location: Location, role: str) -> Node:
    value = defined_value(symbol)
    if not isinstance(value, Node):
        raise ConfigError(location, f"{role} is for nodes, not numbers, text or lists")
    return value


class Script:
    """
    Attributes:
        nodes: In statement order.
        names: Every full name that stands for a node.
        groups: The nodes of each group of a `Network`.
    """

    def __init__(self, statements: Iterable[Text], location: Location) -> None:
        self.nodes: list[Node] = []
        self.groups: dict[str, dict[Node, None]] = {group: {} for group in _LISTS.values()}
        self._top = Scope("", location)
        self._macros: dict[str, Macro] = {}
        self._open_macros: list[Macro] = []
        self._assigned: list[tuple[str, Symbol]] = []
        self._tagged: list[tuple[Symbol, Symbol, Location]] = []
        self._unnamed, self._terms = count(), 0
        for statement in map(parse, statements):
            if isinstance(statement, Macro):
                self._define(statement)
            else:
                self._run(statement, self._top, 0)
        values = {name: defined_value(symbol) for name, symbol in self._assigned}
        self.names = {node.name: node for node in self.nodes}
        self.names.update((name, value) for name, value in values.items() if isinstance(value, Node))
        self._fill_groups()

    def _define(self, macro: Macro) -> None:
        folded = macro.name.casefold()
        if folded in FUNCTIONS:
            raise ConfigError(macro.location, f"the macro {macro.name} has the name of a function")
        if folded in self._macros:
            raise ConfigError(
                macro.location, f"the macro {macro.name} is defined twice; first at {self._macros[folded].location}"
            )
        self._macros[folded] = macro

    def _declare(self, name: str, scope: Scope, location: Location) -> str:
        folded = name.casefold()
        if folded in FUNCTIONS:
            raise ConfigError(location, f"{name} is the name of a function, so it cannot name a variable or parameter")
        if folded in scope.symbols:
            raise ConfigError(location, f"{excerpt(scope.name_of(name))} is assigned twice; names ignore case")
        return folded

    def _run(self, statement: Assignment, scope: Scope, depth: int, is_nested: bool = False) -> Symbol:
        name = statement.name or self._new_name(scope)
        folded = self._declare(name, scope, statement.location)
        if len(scope.path) + len(name) > MAX_NAME_LENGTH:
            message = f"{excerpt(scope.name_of(name))} is longer than the limit of {MAX_NAME_LENGTH} characters"
            raise ConfigError(statement.location, message)
        symbol = scope.symbols[folded] = self._evaluate(statement.value, scope, name, depth, is_nested)
        self._assigned.append((scope.name_of(name), symbol))
        return symbol

    def _new_name(self, scope: Scope) -> str:
        return next(name for number in self._unnamed if (name := f"unnamed{number}") not in scope.symbols)

    def _evaluate(self, expression: Expression, scope: Scope, name: str, depth: int, is_nested: bool) -> Symbol:
        self._terms += 1
        if self._terms > MAX_TERMS:
            where = excerpt(scope.name_of(name))
            raise ConfigError(
                expression.location, f"at {where}, the script expands past the limit of {MAX_TERMS:,} terms"
            )
        if isinstance(expression, Word):
            return Reference(expression, scope)
        if depth >= MAX_DEPTH:
            where = excerpt(scope.name_of(name))
            raise ConfigError(expression.location, f"at {where}, calls nest deeper than the limit of {MAX_DEPTH}")
        if isinstance(expression, Array):
            return Group([self._evaluate(item, scope, "", depth + 1, True) for item in expression.items])
        path = scope.name_of(name or self._new_name(scope))
        arguments = [self._evaluate(item, scope, "", depth + 1, True) for item in expression.arguments]
        options = {key: self._evaluate(item, scope, "", depth + 1, True) for key, item in expression.options.items()}
        tag = options.pop("tag", None)
        symbol: Symbol
        if expression.name.casefold() in FUNCTIONS:
            symbol = Node(path, expression.name, arguments, options, expression.location, is_nested)
            FUNCTIONS[expression.name.casefold()].check_count(symbol)
            self.nodes.append(symbol)
        else:
            symbol = Scope(path, expression.location, self._top, options)
            self._expand(expression, symbol, arguments, depth + 1, is_nested)
        if tag is not None:
            self._tagged.append((symbol, tag, expression.location))
        return symbol

    def _macro(self, call: Invocation) -> Macro:
        macro = self._macros.get(call.name.casefold())
        if macro is None:
            known = {key: item.name for key, item in (FUNCTIONS | self._macros).items()}
            similar = [known[key] for key in get_close_matches(call.name.casefold()[:100], known, 1, 0.75)]
            hint = f"did you mean {similar[0]}?" if similar else "a macro must be defined before it is used"
            raise ConfigError(call.location, f"unknown function or macro {excerpt(call.name)}; {hint}")
        if any(macro is other for other in self._open_macros):
            chain = " -> ".join(other.name for other in [*self._open_macros, macro])
            raise ConfigError(call.location, f"the macro {macro.name} is recursive: {chain}")
        if len(call.arguments) != len(macro.parameters):
            wanted = f"{len(macro.parameters)} arguments ({', '.join(macro.parameters)})"
            raise ConfigError(call.location, f"the macro {macro.name} takes {wanted}, not {len(call.arguments)}")
        return macro

    def _expand(self, call: Invocation, scope: Scope, arguments: list[Symbol], depth: int, is_nested: bool) -> None:
        macro = self._macro(call)
        for parameter, argument in zip(macro.parameters, arguments, strict=True):
            scope.symbols[self._declare(parameter, scope, macro.location)] = argument
        self._open_macros.append(macro)
        named = None
        for statement in macro.body:
            symbol = self._run(statement, scope, depth, is_nested)
            if isinstance(statement.value, Invocation):
                scope.result = symbol
            if statement.name.casefold() == macro.name.casefold():
                named = symbol
        self._open_macros.pop()
        scope.result = scope.result if named is None else named
        if scope.result is None:
            raise ConfigError(macro.location, f"the macro {macro.name} has no result: no call, nor a local of its name")

    def _fill_groups(self) -> None:
        for symbol, tag, location in self._tagged:
            word = value_of(tag) if not isinstance(tag, Reference) or not _is_tag(tag.word.text) else tag
            text = word.word.text if isinstance(word, Reference) else ""
            if not _is_tag(text):
                raise ConfigError(
                    location, f"unknown tag {excerpt(text)}; use feature, label, criterion, eval or output"
                )
            if text and text.casefold() != "multiseq":
                self.groups[_TAGS.get(text.casefold(), "evaluation")][_node(symbol, location, "a tag")] = None
        for key, symbol in self._top.symbols.items():
            if key in _LISTS:
                value = value_of(symbol)
                for item in value.items if isinstance(value, Group) else [value]:
                    location = item.word.location if isinstance(item, Reference) else self._top.location
                    self.groups[_LISTS[key]][_node(item, location, f"the list {key}")] = None


def _is_tag(text: str) -> bool:
    """A tag is taken as written, even if a node has the same name, as `output` often does."""
    folded = text.casefold()
    return folded in _TAGS or folded.startswith("eval") or folded in ("multiseq", "")
