"""Evaluation."""

from cntkpy.eval.evaluator import Evaluator as Evaluator
from cntkpy.eval.model_evaluator import ModelEvaluator as ModelEvaluator
from cntkpy.eval.schema import (
    SparseBuffer as SparseBuffer,
    VariableLayout as VariableLayout,
    VariableSchema as VariableSchema,
)
