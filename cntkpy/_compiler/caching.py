"""Finds what depends only on storage that the plan never writes, and so can be kept from run to run."""

from collections.abc import Sequence

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._ir.callbacks import CALLBACK
from cntkpy._ir.leaves import FEED, STATE
from cntkpy._ir.random import DRAWS


def written_storages(nodes: Sequence[ir.Node]) -> set[Storage]:
    return {node.inputs[0].options["storage"] for node in nodes if node.op.is_effect}


def unchanging(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    written = written_storages(nodes)
    found: set[ir.Node] = set()
    for node in nodes:
        changes = node.op in (FEED, CALLBACK, *DRAWS) or (node.op is STATE and node.options["storage"] in written)
        # Sparse rows only point at their entries, so there is nothing to keep.
        if not (changes or node.type.sparse) and node.type.rows is None and found.issuperset(node.inputs):
            found.add(node)
    return found
