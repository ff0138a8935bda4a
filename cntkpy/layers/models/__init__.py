"""Layers that are small models in themselves."""

from cntkpy.layers.models.attention import *
