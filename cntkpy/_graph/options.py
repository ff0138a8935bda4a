"""Defaults that a `with` block sets for the layers and variables made inside it."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# Innermost first: the functions that a scope is for (None for all), and its options.
_scopes: ContextVar[tuple[tuple[Any, dict[str, Any]], ...]] = ContextVar("default_options", default=())
_global_options: dict[str, Any] = {}


@dataclass(frozen=True)
class default_override_or:
    """A parameter's default, which `default_options` overrides."""

    value: Any


def is_default_override(value: Any) -> bool:
    """Whether an argument was left at its overridable default."""
    return isinstance(value, default_override_or)


@contextmanager
def _scope(functions: Collection[Any] | None, options: dict[str, Any]) -> Iterator[None]:
    token = _scopes.set(((functions, options), *_scopes.get()))
    try:
        yield
    finally:
        _scopes.reset(token)


def default_options(**kwargs: Any) -> AbstractContextManager[None]:
    """Override defaults within a `with` block.

    >>> with C.default_options(init_bias=2):
    ...     C.layers.Dense(1).b.value.tolist()
    [2.0]
    """
    return _scope(None, kwargs)


def default_options_for(functions: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """As `default_options`, for the given function or list of functions only."""
    return _scope(functions if isinstance(functions, list | tuple | set) else [functions], kwargs)


def get_default_override(function_or_class: Any, **kwargs: Any) -> Any:
    """The one keyword's value; or, if it was left at its default, what the innermost scope says or that default."""
    [(name, value)] = kwargs.items()
    if not is_default_override(value):
        return value
    for functions, options in _scopes.get():
        if name in options and (functions is None or function_or_class in functions):
            return options[name]
    return value.value


def set_global_option(key: str, value: Any) -> None:
    """Keep a value for the whole process.

    >>> C.set_global_option("corpus", "atis")
    >>> C.get_global_option("corpus", None), C.get_global_option("language", "en")
    ('atis', 'en')
    """
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    """What `set_global_option` was given for this key, or else the default."""
    return _global_options.get(key, default_value)
