"""Operations along the sequence axis."""

from cntkpy.ops.sequence.axes import (
    broadcast_as as broadcast_as,
    input as input,
    input_variable as input_variable,
    unpack as unpack,
)
from cntkpy.ops.sequence.delays import *
from cntkpy.ops.sequence.reductions import *
from cntkpy.ops.sequence.selection import *
