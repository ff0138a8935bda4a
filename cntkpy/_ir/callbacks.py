"""Calls from a plan back into Python, for what only Python can do: users' functions and learners, and MPI."""

from collections.abc import Callable, Sequence

import numpy as np

from cntkpy._core.plan_format import HostCall
from cntkpy._core.storage import Storage
from cntkpy._ir.effects import store
from cntkpy._ir.leaves import state
from cntkpy._ir.nodes import Kind, Node, Primitive, Type
from cntkpy._ir.sparse import dense

Gradient = Callable[..., Sequence[Node | None]]


def _gradient(dy: Node, node: Node, *inputs: Node) -> Sequence[Node | None]:
    return node.options["gradient"](dy, node, *inputs) if node.options["gradient"] else [None] * len(inputs)


CALLBACK = Primitive("callback", Kind.KERNEL, lambda *inputs, function, type, gradient: type, _gradient)


def callback(
    function: Callable[[HostCall], None], inputs: Sequence[Node], type: Type, gradient: Gradient | None = None
) -> Node:
    """A node of the given type that `function` fills in, on each run that needs it, and each step if it is in a loop.

    There may be any number of inputs. For several results, concatenate them, or leave them in the run's context for
    callbacks that depend on this one. To change storage, `store` the result. An exception ends the run before any
    storage is written, and reaches the run's caller. `gradient` is as a primitive's.
    """
    return CALLBACK(*map(dense, inputs), function=function, type=type._replace(sparse=False), gradient=gradient)


def at_once(node: Node) -> Node:
    """Have a new node, which nothing uses yet, run right after its inputs and not after all that was made before it."""
    node.serial = max(x.serial for x in node.inputs) + 2**-8
    return node


def kept_alive(nodes: Sequence[Node]) -> Node:
    """An effect that does nothing but have the nodes computed, for the sake of the callbacks among them."""
    sink = state(Storage((), np.float32))
    return store(sink, callback(lambda call: call.result.fill(0), nodes, sink.type))
