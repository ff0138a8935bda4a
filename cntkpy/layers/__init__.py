"""Layers: each makes parameters and returns a `Function` of placeholders, which shares them wherever it is applied."""

from cntkpy._graph.function import BlockFunction, Function
from cntkpy._graph.options import default_options, default_override_or, get_default_override, is_default_override
from cntkpy._graph.record import Record
from cntkpy._graph.variables import Constant, InferredDimension, Parameter, Variable
from cntkpy.initializer import glorot_uniform
from cntkpy.layers import images, layers, typing as typing
from cntkpy.layers.blocks import *
from cntkpy.layers.higher_order_layers import *
from cntkpy.layers.images import *
from cntkpy.layers.layers import *
from cntkpy.layers.models import *
from cntkpy.layers.sequence import *
from cntkpy.layers.typing import *

# isort: split
# What scripts find here in CNTK. There too, `sequence` ends up as the module of operations.
from cntkpy.ops import (
    alias,
    batch_normalization,
    combine,
    convolution,
    convolution_transpose,
    dropout,
    placeholder,
    pooling,
    reconcile_dynamic_axes,
    reduce_mean,
    reshape,
    sequence,
    sigmoid,
    slice,
    softplus,
    splice,
    sqrt,
    tanh,
    times,
    unpooling,
)

vars(layers).update({name: vars(images)[name] for name in images.__all__})
layers.__all__ += images.__all__
