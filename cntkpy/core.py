"""Values, under CNTK's module name."""

from cntkpy._runtime.values import Value

__all__ = ["Value"]
