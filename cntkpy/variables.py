"""The classes of variables, under CNTK's module name."""

from cntkpy._graph.record import Record
from cntkpy._graph.variables import Constant, Parameter, Variable

__all__ = ["Constant", "Parameter", "Record", "Variable"]
