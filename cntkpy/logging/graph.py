"""Searching and drawing graphs."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from cntkpy._graph.function import Function
from cntkpy._graph.structure import depth_first_search
from cntkpy._graph.variables import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]

_SYMBOLS = {"Plus": "+", "Minus": "-", "ElementTimes": "*", "Times": "@"}
_TERMINAL = "shape=egg, penwidth=4"
# Graphviz reads escapes and HTML entities even between quotes.
_ESCAPES = {**dict.fromkeys(range(32), " "), **str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})}


def find_all_with_name(node: Function, node_name: str, depth: int = 0) -> list[Any]:
    """`Function.find_all_with_name`."""
    return node.find_all_with_name(node_name, depth)


def find_by_name(node: Function, node_name: str, depth: int = 0) -> Any:
    """`Function.find_by_name`."""
    return node.find_by_name(node_name, depth)


def find_by_uid(node: Function, node_uid: str, depth: int = 0) -> Any:
    """The primitive function or the leaf with this uid, or None.

    >>> x = C.input_variable(2)
    >>> C.logging.find_by_uid(C.relu(x), x.uid) is x
    True
    """
    if not isinstance(node_uid, str):
        raise ValueError(f"a uid must be a string, not {node_uid!r}")
    return next(iter(depth_first_search(node, lambda item: item.uid == node_uid, depth)), None)


def _functions(root: Function, depth: int = 0) -> list[Function]:
    return depth_first_search(root, lambda item: isinstance(item, Function), depth)


def get_node_outputs(node: Function, depth: int = 0) -> list[Variable]:
    """The outputs of all the functions in a graph, from the root down.

    >>> [x.name for x in C.logging.get_node_outputs(C.relu(C.tanh([1], name="first"), name="second"))]
    ['second', 'first']
    """
    return [output for function in _functions(node, depth) for output in function.outputs]


def _shown_inputs(function: Function) -> list[Variable]:
    return [x for x in function.inputs if not (function.is_block and x.is_constant)]


def _label(*lines: str) -> str:
    return 'label="' + "\n".join(filter(None, lines)).translate(_ESCAPES) + '"'


def _sizes(variable: Variable) -> str:
    return ("", "[#]", "[#,*]")[len(variable.dynamic_axes)] + str(variable.shape)


def _leaf_style(leaf: Any) -> str:
    if leaf.is_constant and not leaf.name and leaf.shape in ((), (1,)):
        return f"{_label(format(leaf.value.item(), 'g'))}, color=white, fillcolor=white"
    kind = "" if leaf.is_parameter and leaf.name else leaf.kind
    return _label(kind, leaf.name, _sizes(leaf)) + (f", {_TERMINAL}" if leaf.is_input or leaf.is_placeholder else "")


def _dot(root: Function) -> str:
    """Nodes are numbered, so that users' names appear in labels alone."""
    items = depth_first_search(root, lambda item: True)
    numbers = {item: number for number, item in enumerate(items)}
    lines = ["node [shape=box, style=filled, fillcolor=lightgray, fontsize=12]", "edge [fontsize=10]"]
    leaves: dict[Variable, None] = {}
    for function in (item for item in items if isinstance(item, Function)):
        symbol = _SYMBOLS.get(function.op_name)
        style = "penwidth=4" if function.is_block else "shape=ellipse" if symbol else "shape=box"
        lines.append(f"{numbers[function]} [{_label(symbol or function.op_name, function.name)}, {style}]")
        for x in _shown_inputs(function):
            leaves.update({} if x.is_output else {x: None})
            source = numbers[x.owner if x.is_output else x]
            lines.append(f"{source} -> {numbers[function]} [{_label(x.name or x.uid, _sizes(x))}]")
    lines += [f"{numbers[leaf]} [{_leaf_style(leaf)}]" for leaf in leaves]
    for number, output in enumerate(root.outputs, len(items)):
        lines += [f"{number} [{_label(output.name, _sizes(output))}, {_TERMINAL}]", f"0 -> {number}"]
    return "digraph network {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def plot(root: Function, filename: str | os.PathLike[str] | None = None) -> str:
    """The graph as text, a call a line; and, given a file name, a drawing of it.

    A ``.dot`` file needs nothing more. For ``.svg``, ``.pdf`` and ``.png``, Graphviz's `dot` must be on the PATH.

    >>> print(C.logging.plot(C.relu(C.input_variable(2)), "graph.dot").strip())
    ReLU(Input...) -> ReLU..._Output_0;
    """
    if filename:
        suffix = Path(filename).suffix.lower()
        if suffix not in (".dot", ".svg", ".pdf", ".png"):
            raise ValueError(f"plot writes .dot, .svg, .pdf and .png files, not {os.fspath(filename)!r}")
        drawing = _dot(root).encode(errors="replace")
        if suffix != ".dot":
            if (program := shutil.which("dot")) is None:
                raise RuntimeError(f"a {suffix} drawing needs Graphviz's `dot` on the PATH; a .dot file does not")
            drawing = subprocess.run(
                [program, f"-T{suffix[1:]}"], input=drawing, stdout=subprocess.PIPE, check=True
            ).stdout
        Path(filename).write_bytes(drawing)
    return "\n".join(
        f"{function.op_name}({', '.join(x.uid for x in _shown_inputs(function))}) -> {output.uid};\n"
        for function in reversed(_functions(root))
        for output in reversed(function.outputs)
    )
