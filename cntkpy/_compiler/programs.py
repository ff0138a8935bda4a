"""Turns a fused group into a program for the block interpreter (`cpu/blocks.pxi` gives the format)."""

from collections import Counter
from typing import NamedTuple

from cntkpy import _ir as ir
from cntkpy._compiler.fusion import is_needed_outside
from cntkpy._compiler.schedule import Schedule
from cntkpy._core.scalar_table import OPCODES, REDUCTIONS
from cntkpy._ir.elementwise import REDUCE
from cntkpy._ir.leaves import STATE


class Program(NamedTuple):
    outputs: list[ir.Node]
    inputs: list[ir.Node]
    code: tuple[int, ...]


# For each value, in order: the scalar operation that gives it, and its operands.
Steps = dict[ir.Node, tuple[str, tuple[ir.Node, ...]]]


def assemble(group: list[ir.Node], schedule: Schedule) -> Program:
    members, last = set(group), group[-1]
    folded = last.inputs if last.op is REDUCE else ()
    outputs = [last] if folded else [node for node in group if is_needed_outside(node, members, schedule)]
    steps: Steps = {}
    for node in sorted(group[: len(group) - len(folded)], key=lambda node: node.op.is_effect):
        steps[node] = ("copy", node.inputs[1:]) if node.op.is_effect else (node.op.name, node.inputs)
    _contract_products(steps, {*outputs, *folded})
    slots = {node: slot for slot, node in enumerate(outputs)}
    _write_in_place_of_copies(steps, slots)
    reads = [x for _, operands in steps.values() for x in operands] + list(folded)
    inputs = list(dict.fromkeys(x for x in reads if x not in members))
    slots.update({node: slot for slot, node in enumerate(inputs, len(outputs))})

    first_register = end = len(outputs) + len(inputs)
    remaining, free, code = Counter(reads), [], []
    for node, (name, operands) in steps.items():
        remaining.subtract(operands)
        free += [slots[x] for x in dict.fromkeys(operands) if not remaining[x] and slots[x] >= first_register]
        if node not in slots:
            slots[node] = free.pop() if free else end
            end = max(end, slots[node] + 1)
        code += [OPCODES[name], slots[node], *[slots[x] for x in (operands * 3)[:3]]]
    fold = (REDUCTIONS.index(last.options["fold"]), slots[folded[0]]) if folded else (-1, 0)
    return Program(outputs, inputs, (0 if folded else len(outputs), len(steps), end - first_register, *fold, *code))


def _contract_products(steps: Steps, kept: set[ir.Node]) -> None:
    uses = Counter(x for _, operands in steps.values() for x in operands)
    for node, (name, operands) in list(steps.items()):
        for term, other in (operands, operands[::-1]) if name == "sum" else ():
            if term in steps and steps[term][0] == "elementwise_product" and uses[term] == 1 and term not in kept:
                steps[node] = ("multiply_add", (*steps.pop(term)[1], other))
                break


def _write_in_place_of_copies(steps: Steps, slots: dict[ir.Node, int]) -> None:
    """Compute a value straight into the output that would be a copy of it."""
    for output in list(slots):
        name, (value, *_) = steps.get(output, ("", (output,)))
        if name != "copy" or value not in steps or value in slots:
            continue
        if output.op.is_effect:
            storage = output.inputs[0].options["storage"]
            later = list(steps.items())[list(steps).index(value) + 1 :]
            touched = [x for node, (_, operands) in later if node is not output for x in (*operands, *node.inputs[:1])]
            if any(x.op is STATE and x.options["storage"] is storage for x in touched):
                continue
        slots[value] = slots[output]
        del steps[output]
