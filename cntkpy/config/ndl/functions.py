"""The table of NDL's functions, and the view of a call that each of them is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple, Protocol

from cntkpy._formats.textfile import excerpt
from cntkpy._graph.calls import Shape
from cntkpy._graph.variables import Constant, Variable
from cntkpy.config.ndl.symbols import NUMBER, Group, Node, Reference, Symbol, defined_value, value_of
from cntkpy.config.statistics import Statistic

_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
Key = int | str  # the position of an argument, or the name of an option


class Settings(NamedTuple):
    """What the config says about the network as a whole."""

    dtype: Any
    seed_offset: int
    dropout_rate: float


class Open(NamedTuple):
    """What a function gives if its shape is left to its first user. Sizes to be inferred are -1."""

    shape: Shape
    make: Callable[[Shape], Any]


class Graph(Protocol):
    """What functions need of the network that is being built."""

    settings: Settings
    statistics: dict[Constant, Statistic]
    seeds: dict[Node, int]
    implied_inputs: list[Variable]

    def shape(self, node: Node) -> Shape: ...
    def variable(self, node: Node, shape: Shape | None) -> Variable: ...
    def is_in_loop(self, delay: Node) -> bool: ...
    def fed_back(self, delay: Node, shape: Shape) -> Variable: ...


class Call:
    """The arguments and options of a node. Faults are ValueErrors, to which the builder adds the place."""

    def __init__(self, node: Node, graph: Graph) -> None:
        self.node, self.graph = node, graph
        self.name, self.count, self.dtype = node.name, len(node.arguments), graph.settings.dtype

    def _symbol(self, key: Key) -> Symbol | None:
        return self.node.arguments[key] if isinstance(key, int) else self.node.options.get(key.casefold())

    def _label(self, key: Key) -> str:
        return f"argument {key % self.count + 1}" if isinstance(key, int) else key

    def has(self, key: str) -> bool:
        return self._symbol(key) is not None

    def is_node(self, position: int) -> bool:
        return isinstance(value_of(self.node.arguments[position]), Node)

    def shape(self, position: int) -> Shape:
        """An operand's shape, with -1 for the sizes that have yet to be inferred."""
        value = defined_value(self.node.arguments[position])
        return self.graph.shape(value) if isinstance(value, Node) else ()

    def operand(self, position: int, inferred: Sequence[int] | None = None) -> Variable:
        """An argument that is a node. If it has sizes to be inferred, its shape becomes `inferred`."""
        value = defined_value(self.node.arguments[position])
        if isinstance(value, Node):
            return self.graph.variable(value, None if inferred is None else tuple(inferred))
        return Constant(self.number(position), (), self.dtype)

    def constant(self, position: int) -> int:
        """A whole number that is passed as a `Constant` node."""
        operand = self.operand(position)
        if not isinstance(operand, Constant) or operand.value.size != 1 or not float(operand.value.item()).is_integer():
            raise ValueError(f"{self._label(position)} must be a Constant that holds one whole number")
        return int(operand.value.item())

    def _text(self, key: Key, symbol: Symbol) -> str:
        value = value_of(symbol)
        if isinstance(value, Reference):
            return value.word.text
        # A word such as `max` is taken as written, even if a node has that name.
        if isinstance(symbol, Reference) and isinstance(value, Node):
            return symbol.word.text
        raise ValueError(f"{self._label(key)} must be a single number or word")

    def _number(self, key: Key, symbol: Symbol) -> float:
        value = defined_value(symbol)
        if isinstance(value, Reference) and not NUMBER.fullmatch(value.word.text):
            # Quotes are optional, even around the name of a number.
            symbol = Reference(value.word._replace(is_quoted=False), value.scope)
        text = self._text(key, symbol)
        if not NUMBER.fullmatch(text):
            raise ValueError(f"{self._label(key)} must be a number, not {excerpt(text)}")
        return float(text.lower().replace("1#", "").replace("1.#", ""))

    def _integer(self, key: Key, symbol: Symbol, least: int) -> int:
        number = self._number(key, symbol)
        if not (isfinite(number) and number.is_integer() and least <= number <= 2**53):
            raise ValueError(f"{self._label(key)} must be a whole number from {least} to 2^53, not {number:g}")
        return int(number)

    def _flag(self, key: Key, symbol: Symbol) -> bool:
        text = self._text(key, symbol)
        if text.casefold() not in _FLAGS:
            raise ValueError(f"{self._label(key)} must be true or false, not {excerpt(text)}")
        return _FLAGS[text.casefold()]

    def _one[Item](self, key: Key, default: Item, read: Callable[[Key, Symbol], Item]) -> Item:
        symbol = self._symbol(key)
        return default if symbol is None else read(key, symbol)

    def _several[Item](self, key: Key, default: Item, read: Callable[[Key, Symbol], Item]) -> tuple[Item, ...]:
        symbol = self._symbol(key)
        if symbol is None:
            return (default,)
        value = value_of(symbol)
        items = value.items if isinstance(value, Group) else [symbol]
        if not items:
            raise ValueError(f"{self._label(key)} is an empty list")
        return tuple(read(key, item) for item in reversed(items))

    def text(self, key: Key, default: str = "") -> str:
        return self._one(key, default, self._text)

    def number(self, key: Key, default: float = 0.0) -> float:
        return self._one(key, default, self._number)

    def integer(self, key: Key, default: int = 0, least: int = 0) -> int:
        return self._one(key, default, lambda key, symbol: self._integer(key, symbol, least))

    def flag(self, key: Key, default: bool = False) -> bool:
        return self._one(key, default, self._flag)

    def integers(self, key: Key, default: int = 0, least: int = 0) -> tuple[int, ...]:
        """``{5, 5, 3}`` in NumPy's order, or a single number."""
        return self._several(key, default, lambda key, symbol: self._integer(key, symbol, least))

    def flags(self, key: Key, default: bool) -> tuple[bool, ...]:
        return self._several(key, default, self._flag)

    def choice(self, key: Key, *choices: str) -> str:
        """The one of `choices`, by default the first, that the value is in any letter case."""
        text = self.text(key, choices[0])
        for choice in choices:
            if choice.casefold() == text.casefold():
                return choice
        raise ValueError(f"{self._label(key)} must be one of {', '.join(choices)}, not {excerpt(text)}")

    def has_channels_last(self, default: bool) -> bool:
        """Whether `imageLayout` is HWC, which in NumPy's order is (height, width, channels)."""
        if not self.has("imageLayout"):
            return default
        return self.choice("imageLayout", "HWC", "legacy", "CHW", "cudnn") in ("HWC", "legacy")


@dataclass(frozen=True)
class NdlFunction:
    name: str
    usages: tuple[str, ...]
    build: Callable[[Call], Any]

    def check_count(self, node: Node) -> None:
        given = len(node.arguments)
        for usage in self.usages:
            wanted = usage.count(",") + 1
            if given == wanted or (given > wanted and usage.endswith("...")):
                return
        forms = " or ".join(f"({usage})" for usage in self.usages)
        raise node.error(f"{self.name} takes {forms}, but got {given} argument{'s' * (given != 1)}")


FUNCTIONS: dict[str, NdlFunction] = {}


def function_of(node: Node) -> NdlFunction:
    return FUNCTIONS[node.function.casefold()]


def function(names: str, *usages: str) -> Callable[[Callable[[Call], Any]], Callable[[Call], Any]]:
    """Register a function under its name and aliases. Each usage lists positional arguments; the last may repeat..."""

    def register(build: Callable[[Call], Any]) -> Callable[[Call], Any]:
        entry = NdlFunction(names.split()[0], usages, build)
        FUNCTIONS.update(dict.fromkeys(names.casefold().split(), entry))
        return build

    return register
