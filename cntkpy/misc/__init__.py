"""Rewriting graphs."""

from cntkpy.misc import converter as converter
from cntkpy.misc.converter import convert as convert
from cntkpy.misc.optimized_rnnstack_converter import convert_optimized_rnnstack as convert_optimized_rnnstack
