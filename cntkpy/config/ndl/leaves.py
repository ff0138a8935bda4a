"""NDL's inputs, parameters and constants, and the nodes that stand for other steps or for statistics."""

from math import inf, prod, sqrt
from typing import Any

import numpy as np

from cntkpy import ops
from cntkpy._formats.textfile import excerpt, line_error, native_path, numbered_lines
from cntkpy._graph.axis import SEQUENCE_AXIS, Axis
from cntkpy._graph.calls import Shape
from cntkpy._graph.initial_values import Initializer, bilinear_filters
from cntkpy._graph.variables import Constant, InferredDimension, Parameter, Variable
from cntkpy.config.ndl.functions import Call, Open, function, function_of
from cntkpy.config.statistics import Statistic, uncomputed

_RANDOM = ("uniform", "gaussian", "heNormal")
_UNIFORM_RANGE = float(np.float32(0.05))


def _shape(call: Call, least: int) -> Shape:
    return tuple(call.integer(position, least=least) or InferredDimension for position in reversed(range(call.count)))


def as_image(call: Call, shape: Shape) -> Shape:
    """A shape that starts with channels, height and width, in the call's layout."""
    return (shape[1], shape[2], shape[0], *shape[3:]) if call.has_channels_last(True) else shape


def _input(call: Call, shape: Shape, is_sparse: bool) -> Variable:
    axis = call.text("dynamicAxis").casefold()
    return ops.sequence.input_variable(shape, call.dtype, False, is_sparse, Axis(axis) if axis else SEQUENCE_AXIS)


def _plain_shape(call: Call) -> Shape:
    """Old scripts give a vector one column."""
    shape = _shape(call, 1)
    return shape[1:] if len(shape) == 2 and shape[0] == 1 else shape


_IMAGE = ("width, height, channels", "width, height, channels, ignored")
function("InputValue Input", "dimensions...")(lambda call: _input(call, _plain_shape(call), False))
function("SparseInputValue SparseInput", "dimensions...")(lambda call: _input(call, _plain_shape(call), True))
function("ImageInput Image", *_IMAGE)(lambda call: _input(call, as_image(call, _shape(call, 1)[-3:]), False))
function("SparseImageInput SparseImage", *_IMAGE)(lambda call: _input(call, as_image(call, _shape(call, 1)[-3:]), True))


def _kind(call: Call) -> str:
    return call.choice("init", *_RANDOM, "fixedValue", "fromFile", "bilinear")


def _own_seed(call: Call) -> int:
    return call.integer("randomSeed", -1, least=-1)


def takes_next_seed(call: Call) -> bool:
    if function_of(call.node).name in ("LearnableParameter", "ImageParameter"):
        return _kind(call) in _RANDOM and _own_seed(call) < 0
    return function_of(call.node).name == "Dropout"


def _random(call: Call, kind: str, shape: Shape) -> Initializer:
    seed = call.graph.seeds.get(call.node, _own_seed(call)) + call.graph.settings.seed_offset
    scale, fan_in = float(call.dtype(call.number("initValueScale", 1))), prod(shape[:-1])
    if kind == "uniform":
        return Initializer("uniform", _UNIFORM_RANGE * scale, seed=seed)
    return Initializer("normal", (0.2 / sqrt(fan_in) if kind == "gaussian" else sqrt(2 / fan_in)) * scale, seed=seed)


def _read_matrix(path: str) -> np.ndarray:
    """A text file with a row on each line."""
    rows: list[np.ndarray] = []
    for number, line in numbered_lines(path):
        try:
            rows.append(np.array(line.split(), np.float64))
        except ValueError:
            raise line_error(path, number, f"expected numbers with spaces between, got {excerpt(line)}") from None
        if len(rows[-1]) != len(rows[0]):
            raise line_error(path, number, f"has {len(rows[-1])} numbers, but the first row has {len(rows[0])}")
    if not rows:
        raise ValueError(f"{path} holds no numbers")
    return np.array(rows)


def _from_file(call: Call, shape: Shape) -> np.ndarray:
    """The file's columns are the last axis of the NDL shape, and its rows the others."""
    path = native_path(call.text("initFromFilePath"))
    if not path:
        raise ValueError("init=fromFile needs initFromFilePath")
    matrix = _read_matrix(path).T
    if len(shape) <= 2:
        wanted = (1,) * (2 - len(shape)) + shape
        if all(size in (own, InferredDimension) for size, own in zip(wanted, matrix.shape, strict=True)):
            return matrix.reshape(matrix.shape[2 - len(shape) :])
    elif matrix.size == prod(shape) and (len(matrix) == shape[0] or matrix.shape[1] == shape[-1]):
        return matrix.reshape(shape)
    declared = " x ".join(str(max(size, 0)) for size in reversed(shape))
    raise ValueError(f"{path} holds {matrix.shape[1]} rows of {len(matrix)}, which do not fit {declared}")


def _bilinear(call: Call, shape: Shape) -> np.ndarray:
    width, height = call.integer("kernelWidth"), call.integer("kernelHeight")
    if not width * height or prod(shape) != shape[-1] ** 2 * width * height:
        raise ValueError("init=bilinear needs a kernelWidth, a kernelHeight, and as many channels in as out")
    return bilinear_filters(shape[-1], height, width).reshape(shape)


def _parameter(call: Call, declared: Shape) -> Variable | Open:
    kind, multiplier = _kind(call), call.number("learningRateMultiplier", 1)
    if not 0 <= multiplier < inf:
        raise ValueError(f"learningRateMultiplier cannot be {multiplier}")
    learns = multiplier and all(call.flag(key, True) for key in ("needGradient", "needsGradient", "computeGradient"))

    def holding(value: Any, shape: Shape | None) -> Variable:
        if not learns:
            return Constant(value, shape, call.dtype)
        parameter = Parameter(shape, value, call.dtype)
        parameter.learning_rate_multiplier = multiplier
        return parameter

    def make(shape: Shape) -> Variable:
        if kind in _RANDOM:
            return holding(_random(call, kind, shape), shape)
        return holding(_bilinear(call, shape) if kind == "bilinear" else call.number("value"), shape)

    if kind == "fromFile":
        return holding(_from_file(call, declared), None)
    return Open(declared, make) if InferredDimension in declared else make(declared)


function("LearnableParameter Parameter", "dimensions...")(lambda call: _parameter(call, _shape(call, 0)))
function("ImageParameter", "width, height, channels...")(lambda call: _parameter(call, as_image(call, _shape(call, 0))))


@function("Constant Const", "value")
def _constant(call: Call) -> Variable | Open:
    shape = tuple(call.integer(key, 1) or InferredDimension for key in ("cols", "rows"))
    value = call.number(0)
    constant = Open(shape, lambda shape: Constant(value, shape, call.dtype))
    return constant if InferredDimension in shape else constant.make(shape)


def _delay(call: Call, delay: Any) -> Any:
    rows, initial = call.integer(0), Constant(np.float32(call.number("defaultHiddenActivity", 0.1)), (), call.dtype)
    steps = call.integer("timeStep", 1, least=1)
    steps = call.integer("delayTime", 1, least=1) if steps == 1 else steps
    if call.graph.is_in_loop(call.node):
        looped = Open(
            (rows or InferredDimension,), lambda shape: delay(call.graph.fed_back(call.node, shape), initial, steps)
        )
        return looped.make(looped.shape) if rows else looped
    x = call.operand(-1)
    if rows not in (0, prod(x.shape)):
        raise ValueError(f"is declared with {rows} rows, but {x.name} has {prod(x.shape)}")
    return delay(x, initial, steps)


function("PastValue Delay", "rows, x", "rows, ignored, x")(lambda call: _delay(call, ops.sequence.past_value))
function("FutureValue", "rows, x", "rows, ignored, x")(lambda call: _delay(call, ops.sequence.future_value))


def _statistic(call: Call, is_mean: bool) -> Variable:
    x = call.operand(0)
    if not x.dynamic_axes:
        raise ValueError(f"{x.name} does not depend on the data")
    constant = uncomputed(x, call.dtype, call.name)
    call.graph.statistics[constant] = Statistic(x, is_mean)
    return constant


function("Mean", "x")(lambda call: _statistic(call, True))
function("InvStdDev", "x")(lambda call: _statistic(call, False))
