"""Putting a loaded model's values into a graph that was built again."""

from collections import defaultdict
from collections.abc import Iterable
from math import prod

from cntkpy._graph.calls import Call, Shape
from cntkpy._graph.function import Function
from cntkpy._graph.generators import move_generator
from cntkpy._graph.variables import Constant, StoredVariable, Variable
from cntkpy._graph.walk import calls_under


def _calls(function: Function) -> list[Call]:
    return list(calls_under(function._call, into_blocks=True))


def _shapes(variables: Iterable[Variable]) -> list[Shape]:
    return [x.shape for x in variables]


def _changing_constants(function: Function) -> list[Constant]:
    """Those that running the function writes to."""
    calls = _calls(function)
    outer = {x: y for call in calls if call.body for x, y in zip(call.body.placeholders, call.operands, strict=True)}
    found = []
    for call in calls:
        for operand in (call.operands[place] for place in call.operation.writes):
            while operand in outer:
                operand = outer[operand]
            found.append(operand)
    return [x for x in dict.fromkeys(found) if isinstance(x, Constant)]


def _tensors(function: Function) -> dict[tuple[str, Shape], list[Constant]]:
    """The constant tensors that have a name or stand outside blocks, and so are the user's."""
    outside, found = {x for call in calls_under(function._call) for x in call.operands}, defaultdict(list)
    for x in function.constants:
        if prod(x.shape) > 1 and (x.name or x in outside):
            found[x.name, x.shape].append(x)
    return found


def _paired_constants(source: Function, target: Function) -> list[tuple[Constant, Constant]]:
    """All of them, if the graphs are alike. One from CNTK is not, since it composes operations in its own way."""
    outlines = [([call.op_name for call in _calls(f)], _shapes(f.constants)) for f in (source, target)]
    if outlines[0] == outlines[1]:
        return list(zip(source.constants, target.constants, strict=True))
    saved, own = _changing_constants(source), _changing_constants(target)
    if list(map(prod, _shapes(saved))) != list(map(prod, _shapes(own))):
        raise ValueError("the saved model has other running statistics than this one")
    others = _tensors(source)
    groups = [(others[key], listed) for key, listed in _tensors(target).items() if len(others[key]) == len(listed)]
    return [pair for group in [*groups, (saved, own)] for pair in zip(*group, strict=True)]


def copy_state(source: Function, target: Function) -> None:
    """Give `target` the parameters, constants and random generators of `source`; or raise, and change nothing."""
    if _shapes(source.parameters) != _shapes(target.parameters):
        raise ValueError(
            f"the saved model has parameters of shapes {_shapes(source.parameters)}, "
            f"but this one has {_shapes(target.parameters)}"
        )
    generators = [[call for call in _calls(f) if "rngSeed" in call.attributes] for f in (source, target)]
    if len(generators[0]) != len(generators[1]):
        raise ValueError("the saved model has other random operations than this one")
    pairs: list[tuple[StoredVariable, StoredVariable]] = [
        *zip(source.parameters, target.parameters, strict=True),
        *_paired_constants(source, target),
    ]
    for saved, own in pairs:
        own.value = saved.storage.array.reshape(own.shape)
    for saved_call, own_call in zip(*generators, strict=True):
        move_generator(own_call, saved_call.attributes["rngSeed"], saved_call.attributes["rngOffset"])
