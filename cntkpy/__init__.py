"""CNTK's Python API and its numbers, on a compiler.

>>> x = C.input_variable(2)
>>> C.layers.Dense(1, init=1)(x).eval({x: [[3, 4]]}).tolist()
[[7.0]]
"""

import numpy as np  # scripts get it from `from cntk import *`

from cntkpy import (
    axis as axis,
    cntk_py as cntk_py,
    config as config,
    core as core,
    debugging as debugging,
    device as device,
    eval as eval,
    initializer as initializer,
    internal as internal,
    io as io,
    layers as layers,
    learners as learners,
    logging as logging,
    losses as losses,
    metrics as metrics,
    misc as misc,
    ops as ops,
    random as random,
    train as train,
    variables as variables,
)
from cntkpy._alias import alias_cntk as alias_cntk
from cntkpy._core.matrix import Matrix as Matrix
from cntkpy._core.tensor_view import TensorView as TensorView
from cntkpy._formats import models as _models  # `Function` reaches it through `late`
from cntkpy._graph.variables import FreeDimension as FreeDimension, InferredDimension as InferredDimension
from cntkpy.axis import *
from cntkpy.core import *
from cntkpy.default_options import *
from cntkpy.device import *
from cntkpy.eval import evaluator as evaluator
from cntkpy.eval.evaluator import Evaluator as Evaluator
from cntkpy.initializer import *
from cntkpy.io import INFINITELY_REPEAT as INFINITELY_REPEAT, MinibatchData as MinibatchData
from cntkpy.learners import *
from cntkpy.losses import *
from cntkpy.metrics import *
from cntkpy.ops import *
from cntkpy.train import *
from cntkpy.variables import Constant as Constant, Parameter as Parameter, Variable as Variable

DATATYPE = np.float32
__version__ = "2.7"  # of the API, which scripts check; `importlib.metadata` has the package's own
