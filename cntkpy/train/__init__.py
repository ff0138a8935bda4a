"""Training."""

from cntkpy.train import distributed, fitting, trainer
from cntkpy.train.distributed import *
from cntkpy.train.trainer import *
from cntkpy.train.training_session import *
