"""Learners: rules that turn gradients into new parameter values, and the schedules of their rates."""

from cntkpy.learners.learner import Learner
from cntkpy.learners.rules import *
from cntkpy.learners.schedules import *
