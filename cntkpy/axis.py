"""`Axis`, under CNTK's module name."""

from cntkpy._graph.axis import Axis

__all__ = ["Axis"]
