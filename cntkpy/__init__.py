"""CNTK's Python API and its numbers, on a compiler."""

from cntkpy import io
from cntkpy._runtime.values import Value
