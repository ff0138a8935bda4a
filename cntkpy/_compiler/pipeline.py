"""The order of the passes."""

import os
import sys
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from cntkpy import _ir as ir
from cntkpy._compiler.accumulation import accumulate_products
from cntkpy._compiler.channels_last import keep_channels_last
from cntkpy._compiler.emission import Emitter
from cntkpy._compiler.epilogues import join_epilogues
from cntkpy._compiler.folding import fold
from cntkpy._compiler.fusion import fuse
from cntkpy._compiler.hoisting import split_products
from cntkpy._compiler.layout import lay_out
from cntkpy._compiler.packing import pack_weights
from cntkpy._compiler.schedule import Schedule
from cntkpy._compiler.tables import widen_tables
from cntkpy._compiler.winograd import use_winograd
from cntkpy._core.devices import CPU, DeviceDescriptor
from cntkpy._core.executor import Plan

OPTIONAL_PASSES = (
    "channels",
    "folding",
    "epilogues",
    "winograd",
    "hoisting",
    "tables",
    "accumulation",
    "packing",
    "caching",
    "fusion",
    "memory",
    "strips",
)
CPU_ONLY = {"winograd", "packing", "strips"}
switches = SimpleNamespace(verifies=False, traces=False)


class Compiled(NamedTuple):
    plan: Plan
    feeds: list[Hashable]  # the key of each feed
    rows: list[ir.Rows | None]  # what each row count counts


def _enabled_passes() -> set[str]:
    skipped = set(os.environ.get("CNTKPY_SKIP_PASSES", "").replace(",", " ").split())
    if unknown := skipped.difference(OPTIONAL_PASSES):
        raise ValueError(f"CNTKPY_SKIP_PASSES names {sorted(unknown)}; the passes are {', '.join(OPTIONAL_PASSES)}")
    return set(OPTIONAL_PASSES) - skipped


def _plan_type(device: DeviceDescriptor) -> type[Plan]:
    if device is CPU:
        return Plan
    from cntkpy._core.cuda.plan import GpuPlan

    return GpuPlan


def compile_program(roots: Sequence[ir.Node], device: DeviceDescriptor = CPU) -> Compiled:
    """A plan that performs the effects among the roots and returns the others, in order."""
    enabled = _enabled_passes() - (set() if device is CPU else CPU_ONLY)
    rewrites = [
        ("channels", keep_channels_last),
        ("folding", fold),
        ("epilogues", join_epilogues),
        ("winograd", use_winograd),
        ("hoisting", split_products),
        ("tables", widen_tables),
        ("accumulation", accumulate_products),
        ("packing", pack_weights),
    ]
    for name, rewrite in rewrites:
        if name in enabled:
            roots = rewrite(roots)
    roots = lay_out(roots)
    if switches.traces:
        print(ir.describe(roots), file=sys.stderr)
    if switches.verifies or os.environ.get("CNTKPY_VERIFY"):
        ir.verify(roots)
    schedule = Schedule(roots, hoist="hoisting" in enabled, cache="caching" in enabled)
    groups = fuse(schedule) if "fusion" in enabled else [[node] for node in schedule.order]
    emitter = Emitter(schedule, groups, reuse_memory="memory" in enabled, in_strips="strips" in enabled)
    return Compiled(_plan_type(device)(emitter.source, device), list(emitter.feeds), list(emitter.rows))
