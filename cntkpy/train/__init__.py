"""Training."""

from cntkpy.train import trainer
from cntkpy.train.trainer import Trainer
