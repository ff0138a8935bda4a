"""CNTK's operations. Each takes variables, functions, arrays or numbers, and returns a `Function`."""

from cntkpy._graph.axis import Axis as Axis
from cntkpy._graph.function import as_block as as_block, as_composite as as_composite, combine as combine
from cntkpy._graph.user_function import output_variable as output_variable
from cntkpy.ops import functions as functions, sequence as sequence, shapes as shapes
from cntkpy.ops.accumulator import *
from cntkpy.ops.activations import *
from cntkpy.ops.assignment import *
from cntkpy.ops.batch_statistics import *
from cntkpy.ops.convolutions import *
from cntkpy.ops.crops import *
from cntkpy.ops.elementwise import *
from cntkpy.ops.functions import *
from cntkpy.ops.leaves import *
from cntkpy.ops.pools import *
from cntkpy.ops.products import *
from cntkpy.ops.proxy import *
from cntkpy.ops.reductions import *
from cntkpy.ops.sampling import *
from cntkpy.ops.scaling import *
from cntkpy.ops.selection import *
from cntkpy.ops.sequence.axes import *
from cntkpy.ops.sequence.ctc import *
from cntkpy.ops.sequence.rnn_stack import *
from cntkpy.ops.shapes import *

PoolingType_Max, PoolingType_Average = MAX_POOLING, AVG_POOLING  # noqa: F405
