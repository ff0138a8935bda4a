"""Describe a model file: its inputs, outputs, layers and parameters.

It reads CNTK's v2 and legacy files, whatever their names, and ONNX files whose names end in .onnx.

Example: cntkpy inspect resnet.model --draw resnet.svg
"""

import argparse
from collections.abc import Iterable
from math import prod

from cntkpy._graph.function import Function
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under, flow_of
from cntkpy.cli.listing import table
from cntkpy.logging import plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--all", action="store_true", help="also list the operations that have no name or parameters")
    parser.add_argument("--draw", metavar="FILE", help="draw the graph in a .dot, .svg, .pdf or .png file")


def _shape(variable: Variable) -> str:
    return "(" + ", ".join({-1: "?", -2: "...", -3: "*"}.get(size, str(size)) for size in variable.shape) + ")"


def _variables(title: str, variables: Iterable[Variable]) -> str:
    rows = [
        (
            x.name or x.uid,
            _shape(x),
            ("", "batch", "batch, sequence")[len(x.dynamic_axes)] if not x.is_placeholder else "placeholder",
            "sparse " * x.is_sparse + getattr(x.dtype, "__name__", ""),
        )
        for x in variables
    ]
    return table(title, ("name", "shape", "dynamic axes", "type"), rows)


def _size(variables: Iterable[Variable]) -> int:
    return sum(prod(x.shape) for x in variables)


def describe(model: Function, lists_all: bool = False) -> str:
    """A parameter is counted with the first layer that uses it."""
    outer = set(calls_under(model._call))
    calls = dict.fromkeys(x.call for x in flow_of(model.outputs).order if x.call in outer)
    rows, counted = [], set[Variable]()
    for call in calls:
        assert call is not None
        own = [x for x in Function.of_call(call, is_composite=False).parameters if x not in counted]
        counted.update(own)
        if lists_all or own or call.body or call.name:
            shapes = " ".join(map(_shape, call.outputs))
            rows.append((call.name or call.uid, call.op_name, shapes, f"{_size(own):,}" if own else ""))
    parameters = model.parameters
    return "\n".join(
        [
            _variables("Inputs", model.arguments),
            _variables("Outputs", model.outputs),
            table("Layers", ("name", "operation", "shape", "parameters"), rows),
            f"{_size(parameters):,} parameters in {len(parameters):,} tensors; {_size(model.constants):,} constants",
        ]
    )


def run(options: argparse.Namespace) -> None:
    model = Function.load(options.model)
    print(describe(model, options.all))
    if options.draw:
        try:
            plot(model, options.draw)
        except RuntimeError as error:
            raise ValueError(error) from None
