"""Losses. Each gives a value for every sample; a Trainer sums them."""

from cntkpy.losses.large_output import *
from cntkpy.losses.lattice import *
from cntkpy.losses.ranking import *
from cntkpy.losses.simple import *
