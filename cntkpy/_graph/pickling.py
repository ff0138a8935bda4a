"""Pickles and deep copies of graphs. A call is saved without its links, which come as one flat list.

So the depth of a graph costs no recursion, and variables that are pickled along with a function stay its variables.
"""

from collections.abc import Callable
from typing import Any

from cntkpy._graph.calls import Body, Call, Output
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under

Links = list[tuple[Call, list[Variable | tuple[Call, int]], Body | None]]


def reduced(root: Call, rebuild: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object that ``rebuild(root, *arguments)`` makes."""
    links: Links = [
        (call, [(x.call, x.index) if isinstance(x, Output) else x for x in call.operands], call.body)
        for call in calls_under(root, into_blocks=True)
    ]
    return _relinked, (links, rebuild, root, *arguments)


def _relinked(links: Links, rebuild: Callable[..., Any], *arguments: Any) -> Any:
    for call, operands, body in links:
        call.operands, call.body = [output_of(*x) if isinstance(x, tuple) else x for x in operands], body
    return rebuild(*arguments)


def output_of(call: Call, index: int) -> Variable:
    return call.outputs[index]
