"""Learners: rules that turn gradients into new parameter values, and the schedules of their rates."""

from cntkpy.learners.custom import *
from cntkpy.learners.factories import *
from cntkpy.learners.factories import (
    _infer_learning_parameter_schedule,
    _infer_learning_rate_schedule_and_ref_minibatch_size,
    _verify_momentum_type,
)
from cntkpy.learners.learner import Learner as Learner
from cntkpy.learners.schedules import *
