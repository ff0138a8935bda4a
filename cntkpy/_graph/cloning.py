"""Copying a graph, and changing its placeholders in place."""

from collections.abc import Mapping
from enum import Enum

from cntkpy._graph.calls import COMBINE, Call, Output
from cntkpy._graph.inference import settle_types
from cntkpy._graph.variables import Constant, Parameter, Placeholder, StoredVariable, Variable
from cntkpy._graph.walk import calls_under, flow_of


class CloneMethod(Enum):
    """What becomes of the parameters of a cloned function."""

    share = "share"
    clone = "clone"
    freeze = "freeze"  # they become constants


def _copy_of_leaf(leaf: Variable, method: CloneMethod) -> Variable:
    if isinstance(leaf, StoredVariable):
        if method is CloneMethod.share:
            return leaf
        return leaf.copied(Parameter if leaf.is_parameter and method is CloneMethod.clone else Constant)
    if leaf.is_placeholder:
        return Placeholder(leaf._type, leaf.name)
    return Variable(leaf.shape, leaf.dtype, leaf.needs_gradient, leaf.is_sparse, leaf.dynamic_axes, leaf.name)


def _name_axes(makers: Mapping[Call, Call], arguments: Mapping[Variable, Variable]) -> None:
    """On other arguments, a copy's derived axes have other lengths, and so need other names.

    An axis that an argument is on, before and after, stays the same one.
    """
    given = {axis for old, new in arguments.items() for axis in new.dynamic_axes if axis in old.dynamic_axes}
    uids = sorted(new.uid for old, new in arguments.items() if new is not old and not new.is_placeholder)
    for call, copy in makers.items():
        axes = call.types[0].dynamic_axes
        if len(axes) > 1 and axes[1] in given:
            copy.attributes["axis"] = axes[1].name
        elif call.attributes.get("axis"):
            copy.attributes["axis"] = "_".join([call.attributes["axis"], *uids])


def clone_graph(
    root: Call, method: CloneMethod, substitutions: Mapping[Variable, Variable], keeps_leaves: bool = False
) -> tuple[Call, dict[Variable, Variable]]:
    """The copy of `root`, and what stands for each leaf and substituted variable in it.

    With `keeps_leaves`, the other leaves are shared.
    """
    replaced = dict(substitutions)
    copies: dict[Call, Call] = {}
    pending: list[Call] = []

    def copy_of_call(call: Call) -> Call:
        if call not in copies:
            copies[call] = call.copy()
            pending.append(call)
        return copies[call]

    def copy_of(variable: Variable) -> Variable:
        if variable not in replaced:
            if isinstance(variable, Output):
                return copy_of_call(variable.call).outputs[variable.index]
            replaced[variable] = variable if keeps_leaves else _copy_of_leaf(variable, method)
        return replaced[variable]

    if root.operation is COMBINE or replaced.keys().isdisjoint(root.outputs):
        new_root = copy_of_call(root)
    else:
        outputs = tuple(map(copy_of, root.outputs))
        maker = outputs[0].call
        new_root = maker if maker and maker.outputs == outputs else Call(COMBINE, outputs, {}, "")
    while pending:
        call = pending.pop()
        copies[call].operands = [copy_of(operand) for operand in call.operands]
        if call.body:
            placeholders = tuple(replaced.setdefault(x, Placeholder(x._type, x.name)) for x in call.body.placeholders)
            copies[call].body = call.body._replace(root=copy_of_call(call.body.root), placeholders=placeholders)
    makers = {call: copy for call, copy in copies.items() if call.operation.names_axis}
    _name_axes(makers, {old: new for old, new in replaced.items() if old.is_input or old in substitutions})
    if not makers and all(old._type == new._type for old, new in replaced.items()):
        for call, copy in copies.items():
            copy.types = list(call.types)
    else:
        within = set(copies.values())
        settle_types(flow_of(new_root.outputs, within), within)
    return new_root, replaced


def replace_in_place(root: Call, substitutions: Mapping[Variable, Variable]) -> None:
    """Make the calls under `root` read other variables in the place of placeholders. This is how loops are closed."""
    calls = list(calls_under(root))
    unused = set(substitutions).difference(operand for call in calls for operand in call.operands)
    if wrong := [variable for variable in substitutions if not variable.is_placeholder or variable in unused]:
        raise ValueError(f"replace_placeholders: {wrong[0]!r} is not a placeholder of this function")
    before = [call.operands for call in calls]
    for call in calls:
        call.operands = [substitutions.get(operand, operand) for operand in call.operands]
    try:
        settle_types(flow_of(root.outputs))
    except TypeError, ValueError:
        for call, operands in zip(calls, before, strict=True):
            call.operands = operands
        raise
