"""Saves passes over images: has their kernels do the additions and rectifiers that follow them."""

from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._compiler.caching import unchanging
from cntkpy._compiler.loops import find_loops
from cntkpy._ir.channels import SCALE_CHANNELS
from cntkpy._ir.convolution import CONVOLVE, EXTRAS
from cntkpy._ir.elementwise import ELEMENTWISE, REDUCE
from cntkpy._ir.pooling import POOL, Pooling
from cntkpy._ir.walk import users_of


def join_epilogues(roots: Sequence[ir.Node]) -> Sequence[ir.Node]:
    nodes = ir.ordered(roots)
    if not any(node.op in (CONVOLVE, POOL, SCALE_CHANNELS) for node in nodes):
        return roots
    if any(node.op is POOL and node.options["mode"] is Pooling.ADD_AT_MAXIMUM for node in nodes):
        roots = _before_unpooling(roots)
        nodes = ir.ordered(roots)
    loops, users, kept, results = find_loops(nodes), users_of(nodes), unchanging(nodes), set(roots)

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if original in kept:
            fixed.add(node)
        if node.op is not SCALE_CHANNELS and node.op.name not in ("sum", "linear_rectifier", "rectifier_gradient"):
            return node
        # The inputs that can be absorbed: nothing else needs them, and they would not be drawn into a loop.
        spare = [
            x
            for x, own in zip(node.inputs, original.inputs, strict=True)
            if len(users[own]) == 1 and own not in results and loops.get(own) is loops.get(original)
            if x.type == node.type and x.op in (CONVOLVE, SCALE_CHANNELS, ELEMENTWISE["elementwise_product"])
        ]
        if node.op is SCALE_CHANNELS and node.inputs[0] in spare and node.inputs[0].op is CONVOLVE:
            is_fixed = all(x in kept for x in original.inputs[1:]) and node.inputs[0].inputs[1] in fixed
            return (is_fixed and _scaled_weights(*node.inputs)) or node
        joined = (_joined(node, x, spare) for x in sorted(spare, key=lambda x: -x.serial))
        return next(filter(None, joined), node)

    fixed: set[ir.Node] = set()
    return ir.rewrite(roots, rule)


def _before_unpooling(roots: Sequence[ir.Node]) -> list[ir.Node]:
    """The gradient of max pooling only moves values, so it is cheaper to mask or sum them first."""
    maxima: dict[object, ir.Node] = {}

    def rule(node: ir.Node, original: ir.Node) -> ir.Node:
        if node.op is POOL and node.options["mode"] is Pooling.TAKE_MAXIMUM:
            maxima[node.inputs[0], node.options["windows"]] = node
        spread = node.inputs[0] if node.op is REDUCE or node.op.name == "rectifier_gradient" else node
        if spread is node or spread.op is not POOL or spread.options["mode"] is not Pooling.ADD_AT_MAXIMUM:
            return node
        (image, dy), windows = spread.inputs, spread.options["windows"]
        if node.op is not REDUCE:
            if node.inputs[1] is image and (image, windows) in maxima:
                return POOL(image, ir.scalar.rectifier_gradient(dy, maxima[image, windows]), **spread.options)
            return node
        on_image = all(
            -w.size < w.start and w.start + w.span - w.size < size
            for w, size in zip(windows, image.shape, strict=False)
        )
        if on_image and node.options["fold"] == "sum" and node.size == node.shape[-1] == image.shape[-1]:
            return ir.reduce(dy, range(len(windows)), node.options["over_rows"])
        return node

    return ir.rewrite(roots, rule)


def _is_per_channel(x: ir.Node, image: ir.Node) -> bool:
    return x.rows is None and x.size == x.shape[-1] == image.shape[-1]


def _scaled_weights(convolution: ir.Node, centre: ir.Node, factor: ir.Node, offset: ir.Node) -> ir.Node | None:
    x, weights, *bias = convolution.inputs
    if convolution.options.get("extras", ()) not in ((), ("bias",)) or convolution.options.get("rectified"):
        return None
    shift = (ir.reshape(bias[0], centre.shape) - centre if bias else -centre) * factor + offset
    return CONVOLVE(x, weights * factor, shift, **{**convolution.options, "extras": ("bias",)})


def _joined(node: ir.Node, kernel: ir.Node, spare: list[ir.Node]) -> ir.Node | None:
    """The kernel that is one of the node's inputs, made to do the node's work as well; None if it cannot."""
    name, extras = node.op.name, kernel.options.get("extras", ())
    if kernel.op not in (CONVOLVE, SCALE_CHANNELS) or kernel.options.get("rectified") or "gate" in extras:
        return None
    if name == "linear_rectifier":
        return kernel.op(*kernel.inputs, **{**kernel.options, "rectified": True})
    if name != "sum" and not (name == "rectifier_gradient" and kernel is node.inputs[0]):
        return None
    other = node.inputs[kernel is node.inputs[0]]
    if kernel.op is CONVOLVE:
        role = "addend" if name == "sum" else "gate"
        role = "bias" if name == "sum" and _is_per_channel(other, node) else role
        if role in extras or (role != "bias" and other.type != node.type):
            return None
        given = {**dict(zip(extras, kernel.inputs[2:], strict=True)), role: other}
        extras = tuple(extra for extra in EXTRAS if extra in given)
        return CONVOLVE(*kernel.inputs[:2], *(given[extra] for extra in extras), **{**kernel.options, "extras": extras})
    if name != "sum" or other.type != node.type or len(kernel.inputs) > 4:
        return None
    is_weighted = other in spare and other.op.kind is ir.Kind.ELEMENTWISE and _is_per_channel(other.inputs[1], node)
    terms = other.inputs if is_weighted and other.inputs[0].type == node.type else (other,)
    return SCALE_CHANNELS(*kernel.inputs, *terms, **kernel.options)
