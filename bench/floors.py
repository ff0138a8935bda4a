"""What a workload cannot avoid, and this machine's peak rates, which together give its floor."""

import importlib
import itertools
import math
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from processes import CACHE, FOLDER
from workloads import images, networks, uniform

WORKING_SETS = [1024 * size for size in (32, 128, 1024, 1536, 2048, 3072)] + [
    2**20 * size for size in (4, 16, 32, 48, 64, 128, 512)
]


class Cost(NamedTuple):
    """Float32 operations, of which a float64 one is two; bytes read or written; and how many of them are distinct."""

    operations: float
    traffic: float
    working_set: float


def cost(operations=0, read=0, written=0, updated=0, dtype="float32"):
    """From counts of elements. Those updated are both read and written."""
    size = 8 if dtype == "float64" else 4
    return Cost(operations * size / 4, size * (read + written + 2 * updated), size * (read + written + updated))


def product(m, k, n, dtype="float32", accumulates=False):
    return cost(2 * m * k * n, m * k + k * n, **{"updated" if accumulates else "written": m * n}, dtype=dtype)


def network(layers, inputs, states=None, dtype="float32", first_needs_gradient=False, looked_up=0):
    """`layers` are pairs of a matrix's size and how often it is applied. Only their products are counted.

    Training, which keeps `states` arrays for each weight, adds a product for the gradients of each matrix and of its
    operand. Activations are taken to stay in registers. `looked_up` weights are used without a product.
    """
    forward, weights = sum(2 * size * uses for size, uses in layers), sum(size for size, _ in layers) + looked_up
    if states is None:
        return cost(forward, inputs + weights, dtype=dtype)
    spared = 0 if first_needs_gradient else 2 * math.prod(layers[0])
    return cost(3 * forward - spared, inputs, updated=weights * (1 + states), dtype=dtype)


def dense(sizes, batch, states=None, dtype="float32"):
    return network([(a * b, batch) for a, b in itertools.pairwise(sizes)], batch * sizes[0], states, dtype)


def sparse(features, entries, hidden, classes, batch):
    rows = batch * entries * hidden
    return cost(3 * rows + 6 * batch * hidden * classes, 2 * batch * entries, updated=rows + hidden * classes)


def tagger(cell, width, depth, directions, lengths, states=None, dtype="float32"):
    """The first step of a sequence has no state to multiply."""
    words, gates = sum(lengths), directions * width * {"LSTM": 4, "GRU": 3}[cell]
    layers = [(size * gates, words) for size in [networks.EMBEDDING] + [width * directions] * (depth - 1)]
    layers += [(width * gates, words - len(lengths))] * depth + [(width * directions * networks.SLOTS, words)]
    rows = words if states is None else networks.WORDS
    return network(layers, words, states, dtype, True, rows * networks.EMBEDDING)


def peephole(inputs, cells, projection, classes, lengths):
    steps = sum(lengths)
    layers = [(inputs * 4 * cells, steps), (projection * 4 * cells, steps - len(lengths))]
    return network([*layers, (cells * projection, steps), (projection * classes, steps)], steps * inputs, 0)


def convolutional(form, batch, states=None, dtype="float32"):
    """By the direct method, padding included."""
    channels, rows, columns = shape = images.shape_of(form)
    if isinstance(form, str):
        layers = [(27 * 16, rows * columns)]
        for filters, stride in images.RESNET_BLOCKS:
            rows, columns, channels = rows // stride, columns // stride, filters // stride
            layers.append((filters * (9 * filters + (9 + (stride > 1)) * channels), rows * columns))
        layers.append((64 * images.CLASSES, 1))
    else:
        layers = []
        for filters, size in form[1:]:
            layers.append((filters * channels * size**2, rows * columns))
            channels, rows, columns = filters, rows // 2, columns // 2
        layers.append((channels * rows * columns * images.CLASSES, 1))
    return network([(size, uses * batch) for size, uses in layers], batch * math.prod(shape), states, dtype)


def seconds(operations, traffic, working_set, machine):
    """The floor. The bandwidth is that of the next smaller working set measured, and so errs towards a lower floor."""
    rates = machine["bandwidths"]
    bandwidth = next((rate for size, rate in reversed(rates) if size <= working_set), rates[0][1])
    return max(operations / machine["peak"], traffic / bandwidth)


def loops():
    """peaks.pyx, built for this processor."""
    source = CACHE / "peaks" / "peaks.pyx"
    source.parent.mkdir(parents=True, exist_ok=True)
    if not source.exists() or source.read_text() != (FOLDER / source.name).read_text():
        shutil.copy(FOLDER / source.name, source)
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-qi", source.name]
    flags = {"CFLAGS": "-O3 -march=native -ffp-contract=fast -funroll-loops"}
    subprocess.run(command, cwd=source.parent, env=os.environ | flags, check=True, stdout=subprocess.DEVNULL)
    sys.path.append(str(source.parent))
    return importlib.import_module("peaks")


def measure_peaks():
    """Operations a second, and bytes a second for each size of working set, at best and on all cores."""
    peaks, cores = loops(), len(os.sched_getaffinity(0))

    def best_rate(loop, size, repeats, tries):
        parts, rates = [uniform(size // cores // 4) for _ in range(cores)], []
        for _ in range(tries):
            start = time.perf_counter()
            rates.append(sum(threads.map(loop, parts, [repeats] * cores)) / (time.perf_counter() - start))
        return max(rates)

    def bandwidth(size):
        repeats = max(1, int(min(4e9, 4e15 / size) // size))
        return max(best_rate(loop, size, repeats, 4) for loop in (peaks.read, peaks.update))

    with ThreadPoolExecutor(cores) as threads:
        peak = best_rate(peaks.multiply_and_add, 4096 * cores, 10**7, 20)
        return {"peak": peak, "bandwidths": [(size, bandwidth(size)) for size in WORKING_SETS]}
