"""The classes behind operations, under CNTK's module name."""

from cntkpy._graph.cloning import CloneMethod
from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.user_function import UserFunction

__all__ = ["BlockFunction", "CloneMethod", "Function", "UserFunction"]
