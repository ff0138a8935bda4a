"""Rewriting graphs."""

from cntkpy.misc import converter
from cntkpy.misc.converter import convert
