"""Operations along the sequence axis."""

from cntkpy.ops.sequence.axes import broadcast_as, input, input_variable, unpack
from cntkpy.ops.sequence.delays import *
from cntkpy.ops.sequence.reductions import *
from cntkpy.ops.sequence.selection import *
