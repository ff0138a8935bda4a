"""Convert a model to ONNX or to CNTK's format, and compare the outputs of the two.

OUT is written as ONNX if its name ends in .onnx. Both models are then given the same random minibatch; an ONNX result
runs in ONNX Runtime. The exit status is 1 if an output differs by more than the tolerance.

Example: cntkpy convert resnet.dnn resnet.onnx --outputs z
"""

import argparse
import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from cntkpy._formats.onnx import has_onnx_name
from cntkpy._graph.function import Function, combine
from cntkpy._graph.variables import Variable
from cntkpy._graph.walk import calls_under

LENGTHS = (5, 9, 2)
FREE_SIZE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("out", metavar="OUT")
    parser.add_argument(
        "--outputs",
        nargs="+",
        metavar="NAME",
        help="keep only these outputs or inner nodes, for example to drop a loss",
    )
    parser.add_argument("--tolerance", type=float, default=1e-3, help="as a share of an output's largest magnitude")


def _chosen(model: Function, name: str) -> Variable:
    found = [x for x in model.outputs if x.name == name] or model.find_all_with_name(name, depth=0)
    if len(found) != 1:
        outputs = ", ".join(repr(x.name) for x in model.outputs)
        raise ValueError(f"{len(found)} nodes are named {name!r}; the model's outputs are {outputs}")
    return combine(found).outputs[0]


def _random_data(x: Variable, rng: np.random.Generator) -> Any:
    """Numbers from 0 to 1 are valid as probabilities, labels and indices alike."""
    shape = [FREE_SIZE if size < 0 else size for size in x.shape]

    def samples(*leading: int) -> np.ndarray:
        numbers = rng.random((*leading, *shape))
        return (numbers == numbers.max(-1, keepdims=True) if x.is_sparse else numbers).astype(x.dtype)

    if x.has_sequence_axis():
        return [samples(length) for length in LENGTHS]
    return samples(len(LENGTHS)) if x.has_batch_axis() else samples()


def _dense(value: Any) -> np.ndarray:
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def _padded(sequences: list[Any]) -> np.ndarray:
    steps = [_dense(sequence) for sequence in sequences]
    array = np.zeros((len(steps), max(1, *map(len, steps)), *steps[0].shape[1:]), steps[0].dtype)
    for row, own in zip(array, steps, strict=True):
        row[: len(own)] = own
    return array


def _evaluated(model: Function, data: list[Any]) -> list[np.ndarray]:
    results = model.eval(dict(zip(model.arguments, data, strict=True)))
    values = [results[x] for x in model.outputs] if isinstance(results, dict) else [results]
    return [_padded(v) if x.has_sequence_axis() else _dense(v) for x, v in zip(model.outputs, values, strict=True)]


def _run_in_onnx_runtime(path: str, data: list[Any]) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feeds, optional = {}, {value.name for value in session.get_overridable_initializers()}
        for value, given in zip(session.get_inputs(), data, strict=True):
            feeds[value.name] = _padded(given) if isinstance(given, list) else given
            if f"{value.name}_lengths" in optional:
                feeds[f"{value.name}_lengths"] = np.array(LENGTHS, np.int64)
        return session.run(None, feeds)
    except Exception as error:  # its errors have no base class of their own
        raise ValueError(f"ONNX Runtime: {error}") from None


def _differences(expected: np.ndarray, found: np.ndarray) -> tuple[float, float]:
    """The largest difference, and the largest finite magnitude."""
    if expected.size != found.size:
        return np.inf, 0.0
    found = found.reshape(expected.shape)
    differs = (expected != found) & ~(np.isnan(expected) & np.isnan(found))
    gaps = np.nan_to_num(np.abs(expected[differs] - found[differs]), nan=np.inf, posinf=np.inf)
    return float(gaps.max(initial=0)), float(np.abs(expected[np.isfinite(expected)]).max(initial=0))


def run(options: argparse.Namespace) -> int:
    if os.path.exists(options.out) and os.path.samefile(options.model, options.out):
        raise ValueError("OUT is the model itself; give it another name")
    if (has_onnx_name(options.model) or has_onnx_name(options.out)) and not all(
        map(find_spec, ("onnx", "onnxruntime"))
    ):
        raise ValueError("converting ONNX files needs two more packages: pip install onnx onnxruntime")
    model = Function.load(options.model)
    if options.outputs:
        model = combine([_chosen(model, name) for name in options.outputs])
    model.save(options.out)
    print(f"Wrote {options.out}. Inputs: {', '.join(x.name or '(unnamed)' for x in model.arguments) or 'none'}.")
    rng = np.random.default_rng(0)
    data = [_random_data(x, rng) for x in model.arguments]
    is_onnx = has_onnx_name(options.out)
    try:
        found = _run_in_onnx_runtime(options.out, data) if is_onnx else _evaluated(Function.load(options.out), data)
        expected = _evaluated(model, data)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"the two models could not be compared on random data: {error}") from None
    print(f"Largest differences on random data, with {options.out} in {'ONNX Runtime' if is_onnx else 'cntkpy'}:")
    agrees = True
    for output, *pair in zip(model.outputs, expected, found, strict=False):
        difference, magnitude = _differences(*pair)
        agrees &= difference <= options.tolerance * magnitude + 1e-6
        print(f"  {output.name or '(unnamed)'}: {difference:.2g}, of values up to {magnitude:.3g}")
    if not agrees:
        is_random = any(call.operation.name.startswith("Random") for call in calls_under(model._call, into_blocks=True))
        print("The outputs differ" + (", as they may where a model draws random numbers." if is_random else "."))
    return int(not agrees)
