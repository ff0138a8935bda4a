"""Evaluation."""

from cntkpy.eval.evaluator import Evaluator
from cntkpy.eval.model_evaluator import ModelEvaluator
from cntkpy.eval.schema import SparseBuffer, VariableLayout, VariableSchema
