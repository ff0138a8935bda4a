"""Blocks of keys, with inheritance, merging and `$name$`, and the values read from them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from cntkpy._formats.config.sources import source_from_arguments, source_from_file, source_from_string
from cntkpy._formats.config.syntax import is_group, split_entry, split_items, split_statements, unquote
from cntkpy._formats.config.text import MAX_TEXT_LENGTH, ConfigError, Location, Text
from cntkpy._formats.textfile import excerpt, native_path

MAX_VARIABLE_DEPTH = 100
MAX_REPLACEMENT_LENGTH = 2**16
MAX_ARRAY_LENGTH = 10**6

_VARIABLE = re.compile(r"""\$([^\W\d][^][$,/<>?;':"{}\\|!@#%^&*()+=~`\s]*)\$""")
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_NUMBER = re.compile(r"([-+]?)(?:([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|(1\.?#inf|inf|infinity))", re.IGNORECASE)
_FLAGS = dict.fromkeys(["true", "t", "1"], True) | dict.fromkeys(["false", "f", "0", ""], False)
_FROM_PYTHON = Location("config dictionary")


def variable_names(text: Text) -> set[str]:
    """Each `$name$` in a text, in lower case."""
    return {name.casefold() for name in _VARIABLE.findall(text.string)}


class Value:
    """The text of one key, with `$name$` replaced, which the reader converts to what it needs.

    Attributes:
        name: The key's path, such as ``train.reader.file``.
        parts: The text. A block that was given several times has a part for each.
        scope: The block from which it was asked for. Read as a block, it inherits from there.
    """

    def __init__(self, name: str, parts: Sequence[Text], scope: Config) -> None:
        self.name, self.parts, self.scope = name, parts, scope

    @property
    def text(self) -> Text:
        return self.parts[0] if len(self.parts) == 1 else Text.join(self.parts)

    @property
    def location(self) -> Location:
        return self.parts[0].location()

    @property
    def is_block(self) -> bool:
        return is_group(self.parts[0], "[{")

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.location, f"{self.name}: {message}")

    def _unexpected(self, wanted: str) -> ConfigError:
        return self.error(f"expected {wanted}, got {excerpt(str(self))}")

    def __str__(self) -> str:
        return " ".join(part.string for part in self.parts)

    def __repr__(self) -> str:
        return f"<{self.name} = {excerpt(str(self))} at {self.location}>"

    def as_object(self) -> Any:
        """What a dictionary held, or else the text."""
        return str(self)

    def as_path(self) -> str:
        return native_path(str(self))

    def as_bool(self) -> bool:
        flag = _FLAGS.get(str(self).lower())
        if flag is None:
            raise self._unexpected("true or false")
        return flag

    def as_int(self, minimum: int | None = None, maximum: int | None = None) -> int:
        if not _INTEGER.fullmatch(str(self).strip()):
            raise self._unexpected("a whole number in decimal digits")
        number = int(str(self))
        if minimum is not None and number < minimum:
            raise self._unexpected(f"at least {minimum}")
        if maximum is not None and number > maximum:
            raise self._unexpected(f"at most {maximum}")
        return number

    def as_float(self) -> float:
        match = _NUMBER.fullmatch(str(self).strip())
        if not match:
            raise self._unexpected("a number")
        return float(match[1] + "inf" if match[4] else match[0])

    def as_choice(self, *choices: str) -> str:
        """The one of `choices` that the value is, in any letter case."""
        for choice in choices:
            if choice.lower() == str(self).lower():
                return choice
        raise self._unexpected("one of " + ", ".join(choices))

    def as_array(self, separator: str = ":") -> list[Value]:
        """The items of ``a:b*3:c``."""
        items: list[Value] = []
        for text in (item for part in self.parts for item in split_items(part, separator)):
            name, count = f"{self.name}[{len(items)}]", 1
            star = text.string.rfind("*")
            if star >= 0 and text.string[-1] not in ']})"':
                count = Value(f"{name}'s repeat count", [text.trimmed(star + 1, len(text.string))], self.scope).as_int(
                    0
                )
                text = text.trimmed(0, star)
            if len(items) + count > MAX_ARRAY_LENGTH:
                raise self.error(f"has more than the limit of {MAX_ARRAY_LENGTH:,} items")
            items += [Value(name, [unquote(text)], self.scope)] * count
        return items

    def as_schedule(self) -> Schedule:
        items = self.as_array()
        if not items:
            raise self._unexpected("at least one item")
        return Schedule(items)

    def statements(self) -> list[Text]:
        """A block's statements as they were written, in order, for a language other than ``key = value``."""
        return [statement for part in self.parts for statement in split_statements(part)]

    def as_block(self) -> Config:
        if not is_group(self.parts[0]) and "=" not in self.parts[0].string:
            raise self._unexpected("a block in brackets")
        return Config(self.statements(), self.name, self.location, self.scope)

    def as_blocks(self) -> list[Config]:
        """The blocks of ``([...]:[...])``. A single block needs no brackets around it."""
        items = list(split_items(self.parts[0]))
        return [item.as_block() for item in self.as_array()] if all(map(is_group, items)) else [self.as_block()]


class Schedule:
    """An array whose last item repeats without end."""

    def __init__(self, items: list[Value]) -> None:
        self.items = items

    def __getitem__(self, index: int) -> Value:
        return self.items[min(index, len(self.items) - 1)]

    def __iter__(self) -> Iterator[Value]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class _PythonValue(Value):
    """A value from a dictionary, or a built-in default. Its strings are taken as they are."""

    def __init__(self, name: str, content: Any, scope: Config) -> None:
        string = os.fspath(content) if isinstance(content, os.PathLike) else str(content)
        super().__init__(name, [Text.at(string, _FROM_PYTHON)], scope)
        self.content = content

    @property
    def is_block(self) -> bool:
        return isinstance(self.content, Mapping)

    def as_object(self) -> Any:
        return self.content

    def as_array(self, separator: str = ":") -> list[Value]:
        if isinstance(self.content, list | tuple):
            return [_PythonValue(f"{self.name}[{i}]", item, self.scope) for i, item in enumerate(self.content)]
        return super().as_array(separator) if isinstance(self.content, str) else [self]

    def as_block(self) -> Config:
        if isinstance(self.content, Mapping):
            return Config.from_dict(self.content, self.name, self.scope)
        if isinstance(self.content, str):
            return super().as_block()
        raise self._unexpected("a dictionary")

    def as_blocks(self) -> list[Config]:
        return super().as_blocks() if isinstance(self.content, str) else [item.as_block() for item in self.as_array()]


class Config:
    """A block of keys in any letter case. A key that it lacks is looked for in the blocks around it.

    >>> config = Config.from_string("root = data; dim = 2; reader = [ file = $root$/train.txt ]")
    >>> reader = config["Reader"].as_block()
    >>> str(reader["file"]), reader["dim"].as_int(), reader.get("randomize", True).as_bool()
    ('data/train.txt', 2, True)
    """

    def __init__(self, statements: Iterable[Text], name: str, location: Location, parent: Config | None = None) -> None:
        self.name, self.location, self.parent = name, location, parent
        self._keys: dict[str, str] = {}
        self._texts: dict[str, list[Text]] = {}
        self._objects: dict[str, Any] = {}
        self._replacements: dict[str, str] = {}
        for statement in statements:
            self._add(statement)

    def _add(self, statement: Text) -> None:
        key, text = split_entry(statement)
        if not key:
            if not is_group(text):
                raise text.error(f"expected key = value, got {excerpt(text.string)}")
            for inner in split_statements(text):
                self._add(inner)
            return
        folded = key.casefold()
        self._keys.setdefault(folded, key)
        if text.string.startswith("["):
            self._texts.setdefault(folded, []).append(text)
        else:
            self._texts[folded] = [unquote(text)]

    @classmethod
    def from_text(cls, text: Text, parent: Config | None = None) -> Config:
        """With a `parent`, `$name$` is replaced from there, as in any inner block."""
        text = text if parent is None else parent.expand(text)
        return cls(split_statements(text), "", Location(text.location().file), parent)

    @classmethod
    def from_string(cls, string: str, name: str = "config text") -> Config:
        return cls.from_text(source_from_string(string, name))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Config:
        return cls.from_text(source_from_file(path))

    @classmethod
    def from_arguments(cls, arguments: Iterable[str]) -> Config:
        """From a command line without the program's name. ``currentDirectory=`` changes the directory at once."""
        return cls.from_text(source_from_arguments(arguments))

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any], name: str = "", parent: Config | None = None) -> Config:
        """Dictionaries are blocks, lists are arrays, and None is `default`."""
        config = cls((), name, _FROM_PYTHON, parent)
        for key, content in entries.items():
            if config.has_own(str(key)):
                raise config.error(f"{key} is given twice, for keys ignore case")
            config._keys[str(key).casefold()] = str(key)
            config._objects[str(key).casefold()] = "default" if content is None else content
        return config

    @classmethod
    def of(cls, source: Config | str | os.PathLike[str] | Mapping[str, Any]) -> Config:
        """From whatever a user passes as a config: text, a path or a dictionary. A string without `=` is a path."""
        if isinstance(source, Config):
            return source
        if isinstance(source, Mapping):
            return cls.from_dict(source)
        if isinstance(source, os.PathLike) or (isinstance(source, str) and "=" not in source):
            return cls.from_file(source)
        if not isinstance(source, str):
            raise TypeError(f"a config is text, a path or a dictionary, not {type(source).__name__}")
        return cls.from_string(source)

    def __iter__(self) -> Iterator[str]:
        """The block's own keys, as first written."""
        return iter(self._keys.values())

    def __contains__(self, key: str) -> bool:
        return self._owner(key.casefold()) is not None

    def has_own(self, key: str) -> bool:
        return key.casefold() in self._keys

    def place_of(self, key: str) -> tuple[Location, bool]:
        """Where an own key of a text stands, and whether it holds a block. Its value is not read."""
        text = self._texts[key.casefold()][0]
        return text.location(), text.string.startswith(("[", "{"))

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.location, f"{self.name}: {message}" if self.name else message)

    def _path(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def _owner(self, folded: str) -> Config | None:
        block: Config | None = self
        while block is not None and folded not in block._keys:
            block = block.parent
        return block

    def _value(self, folded: str, scope: Config, chain: tuple[str, ...] = ()) -> Value:
        name = self._path(self._keys[folded])
        if folded in self._objects:
            return _PythonValue(name, self._objects[folded], scope)
        parts = self._texts[folded]
        # An inner block was cut from text in which every name had been replaced.
        if self.parent is None:
            parts, room = [], MAX_TEXT_LENGTH
            for part in self._texts[folded]:
                parts.append(self._expand(part, (*chain, self._keys[folded]), room))
                room -= len(parts[-1].string)
        # A block merges into an earlier block and replaces anything else.
        return Value(name, parts if len(parts) == 1 or is_group(parts[0]) else parts[1:], scope)

    def find(self, key: str) -> Value | None:
        """The value, or None if the key is missing or says ``default``."""
        owner = self._owner(key.casefold())
        value = None if owner is None else owner._value(key.casefold(), self)
        return None if value is None or value.parts[0].string == "default" else value

    def get(self, key: str, default: Any) -> Value:
        return self.find(key) or _PythonValue(self._path(key), default, self)

    def __getitem__(self, key: str) -> Value:
        value = self.find(key)
        if value is None:
            raise self.error(f"{key} is required and has no default" if key in self else f"{key} is missing")
        return value

    def blocks(self) -> Iterator[tuple[str, Config]]:
        """Those of the block's own keys that hold blocks."""
        for key in self:
            if (value := self.find(key)) and value.is_block:
                yield key, value.as_block()

    def expand(self, text: Text) -> Text:
        """`text` with each `$name$` replaced by the value that this block sees."""
        return self._expand(text, (), MAX_TEXT_LENGTH)

    def _expand(self, text: Text, chain: tuple[str, ...], room: int) -> Text:
        length = len(text.string)

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            replacement = self._replacement(match[1], chain, text.location(match.start()))
            length += len(replacement) - len(match[0])
            if length > room:
                raise text.error(f"{match[0]} takes the text past {MAX_TEXT_LENGTH:,} characters", match.start())
            return replacement

        # A replacement is one line, so every line keeps its origin.
        return Text(_VARIABLE.sub(replace, text.string), text.origins)

    def _replacement(self, name: str, chain: tuple[str, ...], location: Location) -> str:
        folded = name.casefold()
        owner = self._owner(folded)
        if owner is None:
            raise ConfigError(location, f"${name}$ is not defined outside the block that uses it")
        if folded not in owner._replacements:
            if owner._keys[folded] in chain:
                raise ConfigError(location, f"${name}$ is recursive: {' -> '.join([*chain, name])}")
            if len(chain) > MAX_VARIABLE_DEPTH:
                raise ConfigError(location, f"${name}$ nests deeper than the limit of {MAX_VARIABLE_DEPTH} names")
            replacement = str(owner._value(folded, owner, chain))
            if "\n" in replacement:
                raise ConfigError(location, f"${name}$ stands for several lines; a replacement must be one line")
            if len(replacement) > MAX_REPLACEMENT_LENGTH:
                raise ConfigError(location, f"${name}$ is longer than {MAX_REPLACEMENT_LENGTH:,} characters")
            owner._replacements[folded] = replacement
        return owner._replacements[folded]
