"""Losses. Each gives a value for every sample; a Trainer sums them."""

from cntkpy.losses.simple import *
