"""Rewriting graphs."""

from cntkpy.misc import converter
from cntkpy.misc.converter import convert
from cntkpy.misc.optimized_rnnstack_converter import convert_optimized_rnnstack
