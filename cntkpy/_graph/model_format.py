"""The kinds of model file."""

from enum import Enum


class ModelFormat(Enum):
    """`CNTKv2` also reads the legacy files of NDL and BrainScript."""

    CNTKv2 = 0
    ONNX = 1
