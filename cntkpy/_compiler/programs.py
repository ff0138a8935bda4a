"""Turns a fused group into a program for the block interpreter (`cpu/blocks.pxi` gives the format)."""

from collections import Counter
from typing import Any, NamedTuple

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
# Each step is a pass over a block, so common ones are joined.
_CONTRACTIONS = [
    ("multiply_add", ("sum", ("elementwise_product", "x", "y"), "z")),
    ("multiply_add", ("sum", "z", ("elementwise_product", "x", "y"))),
    ("scaled_square", ("elementwise_product", ("elementwise_product", "x", "y"), "y")),
    ("over_sum", ("elementwise_quotient", "x", ("sum", "y", "z"))),
]


def assemble(group: list[ir.Node], schedule: Schedule) -> Program:
    members, last = set(group), group[-1]
    folded = last.inputs if last.op is REDUCE else ()
    outputs = [last] if folded else [node for node in group if is_needed_outside(node, members, schedule)]
    steps: Steps = {}
    for node in sorted(group[: len(group) - len(folded)], key=lambda node: node.op.is_effect):
        steps[node] = ("copy", node.inputs[1:]) if node.op.is_effect else (node.op.name, node.inputs)
    _contract(steps, {*outputs, *folded})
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


def _matches(pattern: Any, node: ir.Node, steps: Steps, letters: dict[str, ir.Node], parts: list[ir.Node]) -> bool:
    """It notes the node of each letter, and the steps that it passes, outermost first."""
    if isinstance(pattern, str):
        return letters.setdefault(pattern, node) is node
    name, operands = steps.get(node, ("", ()))
    parts.append(node)
    return name == pattern[0] and all(
        _matches(*pair, steps, letters, parts) for pair in zip(pattern[1:], operands, strict=True)
    )


def _contract(steps: Steps, kept: set[ir.Node]) -> None:
    uses = Counter(x for _, operands in steps.values() for x in operands)
    shared = kept | {node for node, count in uses.items() if count > 1}
    for node in list(steps):
        for name, pattern in _CONTRACTIONS:
            letters: dict[str, ir.Node] = {}
            parts: list[ir.Node] = []
            if _matches(pattern, node, steps, letters, parts) and shared.isdisjoint(parts[1:]):
                steps[node] = name, tuple(letters[letter] for letter in sorted(letters))
                for part in parts[1:]:
                    del steps[part]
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
