"""CNTK's Python API and its numbers, on a compiler.

>>> x = C.input_variable(2)
>>> C.layers.Dense(1, init=1)(x).eval({x: [[3, 4]]}).tolist()
[[7.0]]
"""

import numpy as np  # scripts get it from `from cntk import *`

from cntkpy import (
    axis,
    cntk_py,
    config,
    core,
    debugging,
    device,
    eval,
    initializer,
    internal,
    io,
    layers,
    learners,
    logging,
    losses,
    metrics,
    misc,
    ops,
    random,
    train,
    variables,
)
from cntkpy._alias import alias_cntk
from cntkpy._core.matrix import Matrix
from cntkpy._core.tensor_view import TensorView
from cntkpy._formats import models as _models  # `Function` reaches it through `late`
from cntkpy._graph.variables import FreeDimension, InferredDimension
from cntkpy.axis import *
from cntkpy.core import *
from cntkpy.default_options import *
from cntkpy.device import *
from cntkpy.eval import evaluator
from cntkpy.eval.evaluator import Evaluator
from cntkpy.initializer import *
from cntkpy.io import INFINITELY_REPEAT, MinibatchData
from cntkpy.learners import *
from cntkpy.losses import *
from cntkpy.metrics import *
from cntkpy.ops import *
from cntkpy.train import *
from cntkpy.variables import Constant, Parameter, Variable

DATATYPE = np.float32
__version__ = "2.7"  # of the API, which scripts check; `importlib.metadata` has the package's own
