"""Reporting on training."""

from cntkpy.logging import graph
from cntkpy.logging.graph import *
from cntkpy.logging.levels import *
from cntkpy.logging.progress_print import ProgressPrinter, log_number_of_parameters
from cntkpy.logging.progress_writer import ProgressWriter, TrainingSummaryProgressCallback
from cntkpy.logging.tensorboard import TensorBoardProgressWriter
