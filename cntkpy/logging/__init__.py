"""Reporting on training."""

from cntkpy.logging import graph as graph
from cntkpy.logging.graph import *
from cntkpy.logging.levels import *
from cntkpy.logging.progress_print import (
    ProgressPrinter as ProgressPrinter,
    log_number_of_parameters as log_number_of_parameters,
)
from cntkpy.logging.progress_writer import (
    ProgressWriter as ProgressWriter,
    TrainingSummaryProgressCallback as TrainingSummaryProgressCallback,
)
from cntkpy.logging.tensorboard import TensorBoardProgressWriter as TensorBoardProgressWriter
