"""Values, under CNTK's module name."""

from cntkpy._graph.user_function import user_function
from cntkpy._runtime.array_view import NDArrayView
from cntkpy._runtime.values import Value, asarray, asvalue

__all__ = ["NDArrayView", "Value", "asarray", "asvalue", "user_function"]
