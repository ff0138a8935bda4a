"""Evaluation."""

from cntkpy.eval.evaluator import Evaluator
