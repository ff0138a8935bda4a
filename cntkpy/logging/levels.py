"""CNTK's trace level."""

from enum import IntEnum

from cntkpy._graph.options import get_global_option, set_global_option

__all__ = ["TraceLevel", "get_trace_level", "set_trace_level"]


class TraceLevel(IntEnum):
    """How much is reported."""

    Error = 0
    Warning = 1
    Info = 2


def set_trace_level(value: TraceLevel | int) -> None:
    """Keep a level for programs that consult it. Warnings are governed by Python's `warnings` module instead."""
    set_global_option("trace_level", TraceLevel(value))


def get_trace_level() -> TraceLevel:
    """The level that was set last.

    >>> C.logging.get_trace_level()
    <TraceLevel.Warning: 1>
    """
    return get_global_option("trace_level", TraceLevel.Warning)
