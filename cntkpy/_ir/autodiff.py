"""Reverse-mode differentiation."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce as fold
from operator import add

from cntkpy._ir.elementwise import reduce
from cntkpy._ir.leaves import filled
from cntkpy._ir.nodes import Node, Type
from cntkpy._ir.sequences import DELAY, close_delay, open_delay
from cntkpy._ir.views import Patch, broadcast, concat, reshape, slice_axis
from cntkpy._ir.walk import attribute, ordered, users_of


def gradients(seeds: Sequence[tuple[Node, Node]], wanted: Sequence[Node]) -> list[Node]:
    """The gradient of each wanted node, given pairs of a node and its gradient."""
    nodes = ordered(node for node, _ in seeds)
    active = _downstream(nodes, wanted)
    terms: defaultdict[Node, list[Node | Patch]] = defaultdict(list)
    for node, seed in seeds:
        terms[node].append(seed)
    # A delay's source may be met before the delay, so its share is promised now and supplied later.
    promises = {}
    for node in nodes:
        if node.op is DELAY and node.inputs[0] in active:
            promises[node] = open_delay(node.type, -node.options["offset"])
            terms[node.inputs[0]].append(promises[node])
    found = {}
    for node in reversed(nodes):
        if node not in active or node not in terms:
            continue
        dy = found[node] = _total(terms.pop(node), node.type)
        origin = (node.origin[0], True) if node.origin else None
        attribute([dy], origin)
        if node in promises:
            promises[node].origin = origin
            close_delay(promises[node], dy)
        if node.op.gradient and any(x in active for x in node.inputs):
            for x, term in zip(node.inputs, node.op.gradient(dy, node, *node.inputs), strict=True):
                if term is not None and x in active:
                    terms[x].append(share := term if isinstance(term, Patch) else _fitted(term, x.type))
                    attribute([share.values if isinstance(share, Patch) else share], origin)
    return [found.get(node) or filled(0, node.type) for node in wanted]


def _downstream(nodes: Sequence[Node], wanted: Sequence[Node]) -> set[Node]:
    users, active, pending = users_of(nodes), set(wanted), list(wanted)
    while pending:
        for user in users.get(pending.pop(), ()):
            if user.op.gradient and user not in active:
                active.add(user)
                pending.append(user)
    return active


def _fitted(term: Node, wanted: Type) -> Node:
    """The term summed over the axes along which its node was broadcast."""
    if (term.shape, term.rows) == (wanted.shape, wanted.rows):
        return term
    return reduce(term, [axis for axis, size in enumerate(wanted.shape) if size == 1], wanted.rows is None)


def _total(terms: list[Node | Patch], type: Type) -> Node:
    # Patches that do not overlap are joined side by side, not padded and added.
    layers: list[list[Patch]] = []
    patches = (_without_gaps(term) for term in terms if isinstance(term, Patch))
    for patch in sorted(patches, key=lambda patch: (patch.axis, patch.start)):
        layer = next(
            (layer for layer in layers if layer[0].axis == patch.axis and _end(layer[-1]) <= patch.start), None
        )
        if layer is None:
            layers.append([patch])
        else:
            layer.append(patch)
    return fold(add, [term for term in terms if isinstance(term, Node)] + [_joined(layer, type) for layer in layers])


def _end(patch: Patch) -> int:
    return patch.start + patch.values.shape[patch.axis]


def _zeros(like: Node, axis: int, count: int) -> Node:
    return filled(0, like.type._replace(shape=(*like.shape[:axis], count, *like.shape[axis + 1 :])))


def _without_gaps(patch: Patch) -> Patch:
    values, axis, start, step = patch
    if step == 1:
        return patch
    before, count, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
    values = reshape(values, (*before, count, 1, *after))
    values = reshape(concat([values, _zeros(values, axis + 1, step - 1)], axis + 1), (*before, count * step, *after))
    return Patch(slice_axis(values, axis, 0, (count - 1) * step + 1), axis, start, 1)


def _joined(layer: list[Patch], type: Type) -> Node:
    axis, position, parts = layer[0].axis, 0, []
    for patch in layer:
        if patch.start > position:
            parts.append(_zeros(patch.values, axis, patch.start - position))
        parts.append(patch.values)
        position = _end(patch)
    if position < type.shape[axis]:
        parts.append(_zeros(parts[0], axis, type.shape[axis] - position))
    return broadcast(concat(parts, axis), type.shape, type.rows)
