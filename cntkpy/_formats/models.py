"""Saving, loading and restoring models, in whichever format."""

import os
from typing import Any

from cntkpy._formats import dictionary, onnx
from cntkpy._formats.legacy import network
from cntkpy._formats.legacy.parsing import MAGIC
from cntkpy._formats.v2.attributes import public_attributes as public_attributes
from cntkpy._formats.v2.reading import from_dictionary
from cntkpy._formats.v2.writing import to_dictionary
from cntkpy._graph.calls import Call
from cntkpy._graph.function import Function
from cntkpy._graph.generators import move_generator
from cntkpy._graph.model_format import ModelFormat
from cntkpy._graph.variables import Constant, StoredVariable
from cntkpy._graph.walk import calls_under


def save(function: Function, path: str | os.PathLike[str], format: ModelFormat, external_parameters: bool) -> None:
    if ModelFormat(format) is ModelFormat.ONNX or onnx.has_onnx_name(path):
        return onnx.save(function, path, external_parameters)
    if external_parameters:
        raise ValueError("only ONNX models keep their parameters in external files")
    dictionary.save(path, to_dictionary(function))


def load(source: Any, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
    """From a path, from bytes, or from a file that is open for reading bytes."""
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not isinstance(source, bytes | bytearray | memoryview) and not hasattr(source, "read"):
        raise TypeError(f"a model is loaded from a path or from bytes, not from a {type(source).__name__}")
    with dictionary.blaming(os.fspath(source) if is_path else "the model"):
        data = dictionary.contents(source) if is_path else memoryview(getattr(source, "read", lambda: source)())
        if data[: len(MAGIC)] == MAGIC:
            return network.load(data)
        # CNTK wrote its own format under any name. That starts with its version where ONNX has a higher one.
        is_own = data[:2] in (b"\x08\x01", b"\x08\x02")
        if ModelFormat(format) is ModelFormat.ONNX or (onnx.has_onnx_name(source) and not is_own):
            return onnx.load(data, source if is_path else None)
        return from_dictionary(dictionary.decode(data))


def _calls(function: Function) -> list[Call]:
    return list(calls_under(function._call, into_blocks=True))


def _changing_constants(function: Function) -> list[StoredVariable]:
    """Those that running the function writes to."""
    written = {"BatchNormalization": slice(3, 6), "Assign": slice(0, 1)}
    calls = _calls(function)
    outer = {x: y for call in calls if call.body for x, y in zip(call.body.placeholders, call.operands, strict=True)}
    found = []
    for call in calls:
        for operand in call.operands[written.get(call.operation.name, slice(0))]:
            while operand in outer:
                operand = outer[operand]
            found.append(operand)
    return [x for x in dict.fromkeys(found) if isinstance(x, Constant)]


def _shapes(variables: Any) -> list[Any]:
    return [x.shape for x in variables]


def copy_state(source: Function, target: Function) -> None:
    """Give `target` the parameters, constants and random generators of `source`, a function of the same structure.

    CNTK composes some operations of other constants than we do. Then only the constants that change are matched.
    """
    if _shapes(source.parameters) != _shapes(target.parameters):
        raise ValueError(
            f"the saved model has parameters of shapes {_shapes(source.parameters)}, "
            f"but this one has {_shapes(target.parameters)}"
        )
    calls = [_calls(function) for function in (source, target)]
    constants: list[Any] = [source.constants, target.constants]
    if [call.op_name for call in calls[0]] != [call.op_name for call in calls[1]] or _shapes(constants[0]) != _shapes(
        constants[1]
    ):
        constants = [_changing_constants(function) for function in (source, target)]
    generators = [[call for call in listed if "rngSeed" in call.attributes] for listed in calls]
    sizes = [[x.storage.array.size for x in listed] for listed in constants]
    if sizes[0] != sizes[1] or len(generators[0]) != len(generators[1]):
        raise ValueError("the saved model has other running statistics or random operations than this one")
    for saved, own in zip([*source.parameters, *constants[0]], [*target.parameters, *constants[1]], strict=True):
        own.value = saved.storage.array.reshape(own.shape)
    for saved_call, own_call in zip(*generators, strict=True):
        move_generator(own_call, saved_call.attributes["rngSeed"], saved_call.attributes["rngOffset"])
