"""Layers: each makes parameters and returns a `Function` of placeholders, which shares them wherever it is applied."""

from cntkpy._graph.options import default_options
from cntkpy.layers import typing
from cntkpy.layers.blocks import *
from cntkpy.layers.higher_order_layers import *
from cntkpy.layers.images import *
from cntkpy.layers.layers import *
from cntkpy.layers.sequence import *
from cntkpy.layers.typing import *
