"""The one way up: methods of variables and functions find the public operations here when they are called."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module("cntkpy"), name)
