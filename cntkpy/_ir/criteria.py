"""Criteria over a whole minibatch that align or sort. cpu/criteria.pxi states their inputs and results."""

from cntkpy._ir.nodes import Kind, Node, Primitive, Type
from cntkpy._ir.views import detach

_NO_MEMORY = "there is not enough memory to align or sort this minibatch"


def _primitive(name: str) -> Primitive:
    return Primitive(
        name,
        Kind.KERNEL,
        lambda *inputs, type, settings, complaint: type,
        kernel_options=lambda node: node.options["settings"],
        whole=tuple(range(6)),
    )


CTC, EDIT_DISTANCE, RANKING = map(_primitive, ("ctc", "edit_distance", "ranking"))
WITH_GRADIENT = Primitive(
    "with_gradient",
    Kind.KERNEL,
    lambda value, x, slope: value.type,
    lambda dy, node, value, x, slope: [None, dy * slope, None],
    whole=(0, 1, 2),
)


def criterion(primitive: Primitive, inputs: list[Node], type: Type, *settings: int) -> Node:
    return primitive(*inputs, type=type, settings=settings, complaint=_NO_MEMORY)


def with_gradient(value: Node, x: Node, slope: Node) -> Node:
    """A scalar without rows, whose gradient is declared: `slope` for x, and none for anything else."""
    return WITH_GRADIENT(detach(value), x, detach(slope))
