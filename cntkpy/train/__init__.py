"""Training."""

from cntkpy.train import distributed as distributed, fitting as fitting, trainer as trainer
from cntkpy.train.distributed import *
from cntkpy.train.trainer import *
from cntkpy.train.training_session import *
