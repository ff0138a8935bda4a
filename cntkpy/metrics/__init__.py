"""Measures that are reported and not trained on."""

from cntkpy.metrics.classification import *
from cntkpy.metrics.ordering import *
