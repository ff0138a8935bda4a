"""CNTK's Python API and its numbers, on a compiler.

>>> x = C.input_variable(2)
>>> C.layers.Dense(1, init=1)(x).eval({x: [[3, 4]]}).tolist()
[[7.0]]
"""

from cntkpy import device, initializer, io, layers, learners, logging, losses, metrics, ops, train
from cntkpy._core.matrix import Matrix
from cntkpy._core.tensor_view import TensorView
from cntkpy._graph.axis import Axis
from cntkpy._graph.options import default_options, default_options_for
from cntkpy._graph.variables import Constant, FreeDimension, InferredDimension, Parameter, Variable
from cntkpy._runtime.values import Value
from cntkpy.device import *
from cntkpy.initializer import *
from cntkpy.learners import *
from cntkpy.losses import *
from cntkpy.metrics import *
from cntkpy.ops import *
from cntkpy.ops.functions import *
from cntkpy.train import *

__version__ = "2.7"  # of the API, which scripts check; `importlib.metadata` has the package's own
