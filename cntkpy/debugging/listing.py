"""Graphs as text."""

from typing import Any

from cntkpy._graph.function import Function
from cntkpy._graph.structure import depth_first_search


def dump_signature(root: Function, tag: str | None = None) -> None:
    """Print the types of a function's arguments and results.

    >>> C.debugging.dump_signature(C.relu(C.input_variable(2, name="x")))
    ReLU(x: Tensor[2]) -> Tensor[2]
    """
    print(root)


def dump_function(root: Function, tag: str | None = None) -> None:
    """Print the signature, then a line for each call and leaf, those in blocks too. What has no name gets a number.

    >>> C.debugging.dump_function(C.relu(C.input_variable(2, name="x")))
    ReLU(x: Tensor[2]) -> Tensor[2]
      ReLU                 %0                             (x: Tensor[2]) -> (%0: Tensor[2])
      Input                x                              Tensor[2]
    """
    numbers: dict[Any, int] = {}

    def name_of(variable: Any) -> str:
        return variable.name or f"%{numbers.setdefault(variable, len(numbers))}"

    def listed(variables: Any) -> str:
        return "(" + ", ".join(f"{name_of(x)}: {x.type}" for x in variables) + ")"

    dump_signature(root)
    for item in depth_first_search(root, lambda item: True, depth=-1):
        if isinstance(item, Function):
            name = item.name or name_of(item.outputs[0])
            print(f"  {item.op_name:20} {name:30} {listed(item.inputs)} -> {listed(item.outputs)}")
        else:
            print(f"  {item.kind:20} {name_of(item):30} {item.type}")
