"""Finds the network's description in a config or a file, and has it built."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from cntkpy._formats.config import (
    Config,
    Location,
    Text,
    Value,
    listed_paths,
    source_from_file,
    source_from_string,
    split_items,
    split_statements,
)
from cntkpy._formats.config.syntax import is_group, unquote
from cntkpy._graph.variables import as_dtype
from cntkpy.config.ndl import Settings, build, key_and_value, macros_among
from cntkpy.config.network import Network
from cntkpy.config.simple import simple_network

BUILDERS = ("SimpleNetworkBuilder", "NDLNetworkBuilder", "BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")
_BUILDER_KEYS = ("load", "run", "ndlmacros", "networkdescription", "randomseedoffset")


def _own_statements(statements: Iterable[Text]) -> list[Text]:
    """A builder's block may be its own script."""
    return [statement for statement in statements if key_and_value(statement)[0].casefold() not in _BUILDER_KEYS]


def _setting(builder: Config, key: str) -> Value | None:
    value = builder.find(key)
    return value if value and str(value) else None


def _file_statements(text: Text, builder: Config) -> Iterator[Text]:
    statements = list(split_statements(text))
    entries = {key.casefold(): value for key, value in map(key_and_value, statements)}
    chosen = [value.text if (value := _setting(builder, key)) else entries.get(key) for key in ("load", "run")]
    if not any(chosen):
        yield from _own_statements(statements)
    for name in (unquote(item) for listed in chosen if listed for item in split_items(unquote(listed))):
        section = entries.get(name.string.casefold())
        if section is None or not is_group(section):
            raise name.error(f"{text.location().file} has no section named {name.string!r}")
        yield from split_statements(section)


def _statements(builder: Config, script: Text | None, block: Value | None) -> Iterator[Text]:
    if macros := _setting(builder, "ndlMacros"):
        items = macros.as_array() if isinstance(macros.as_object(), list | tuple) else [macros]
        for path in (path for item in items for path in listed_paths(str(item))):
            yield from macros_among(split_statements(builder.expand(source_from_file(path, macros.location))))
    if script is None and (description := _setting(builder, "networkDescription")):
        script = source_from_file(description.as_path(), description.location)
    if script is not None:
        yield from _file_statements(builder.expand(script), builder)
        return
    assert block is not None
    if load := _setting(builder, "load"):
        yield from (statement for name in load.as_array() for statement in _section(builder, name))
    run = _setting(builder, "run")
    for section in [_section(builder, name) for name in run.as_array()] if run else [block.statements()]:
        yield from _own_statements(section)


def _section(builder: Config, name: Value) -> list[Text]:
    section = builder.find(str(name))
    if section is None:
        raise name.error(f"there is no section named {str(name)!r}")
    return section.statements()


def _settings(builder: Config, dtype: Any) -> Settings:
    if dtype is None and (precision := builder.find("precision")):
        dtype = precision.as_choice("float", "double")
    learning = builder.find("SGD")
    rates = (learning.as_block() if learning else builder).get("dropoutRate", 0)
    rate = rates.as_schedule()[0].as_float()
    if not 0 <= rate < 1:
        raise rates.error(f"must be at least 0 and less than 1, not {rate}")
    return Settings(as_dtype(dtype), builder.get("randomSeedOffset", 0).as_int(0, 2**63), rate)


def builder_of(config: Config) -> tuple[str, Value]:
    """The name and the block of the builder that counts."""
    name = next((name for name in BUILDERS if name in config), None)
    if name is None:
        raise config.error("there is neither an NDLNetworkBuilder nor a SimpleNetworkBuilder")
    if name not in BUILDERS[:2]:
        raise config[name].error("is not supported, for cntkpy has no BrainScript; use NDL, Python or a model file")
    return name, config[name]


def network_from_config(config: Any, dtype: Any = None) -> Network:
    """The network of a config's `SimpleNetworkBuilder` or `NDLNetworkBuilder`.

    `config` is text, a path or a dictionary. `dtype` overrides its `precision`.

    >>> C.config.network_from_config('''
    ...     size = 3
    ...     run = NDLNetworkBuilder
    ...     NDLNetworkBuilder = [ x = Input($size$, tag=feature) ]''').features
    (Input('x', [#, *], [3]),)
    """
    name, block = builder_of(Config.of(config))
    builder = block.as_block()
    if name == "SimpleNetworkBuilder":
        return simple_network(builder, _settings(builder, dtype))
    return build(_statements(builder, None, block), _settings(builder, dtype), block.location)


def network_from_ndl(description: str | os.PathLike[str], dtype: Any = None, **settings: Any) -> Network:
    """The network of NDL text or an NDL file. A string without `=` is a path.

    `settings` are what a config would hold: `ndlMacros`, `load`, `run`, `randomSeedOffset`, `dropoutRate`, and values
    for ``$name$``.

    >>> network = C.config.network_from_ndl('''
    ...     Layer(x, size) = [ W = Parameter(size, 0); out = Tanh(Times(W, x)) ]
    ...     features = Input($width$, tag=feature)
    ...     hidden = Layer(features, 5, tag=output)''', width=3)
    >>> network.outputs[0].name, network["hidden.W"].shape
    ('hidden.out', (3, 5))
    """
    is_text = isinstance(description, str) and "=" in description
    text = source_from_string(str(description), "NDL text") if is_text else source_from_file(description)
    builder = Config.from_dict(settings)
    return build(_statements(builder, text, None), _settings(builder, dtype), Location(text.location().file))
