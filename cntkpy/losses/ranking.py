"""Losses that compare the samples of a minibatch with one another."""

import operator
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.packing import Packing
from cntkpy._graph.calls import Context, Operation
from cntkpy._graph.function import Function, apply
from cntkpy._ir.criteria import RANKING, criterion, with_gradient
from cntkpy._ir.nodes import common_rows, require
from cntkpy._runtime.executable import output_node
from cntkpy.ops.broadcasting import complete_broadcast

__all__ = ["cosine_distance_with_negative_samples", "lambda_rank"]

MAX_NEGATIVE_SAMPLES = 2**20
# As in rank_query, in cpu/criteria.pxi.
NDCG_AT_1, NDCG, NDCG_AND_LAMBDAS = range(3)


def ranked(job: int, *operands: ir.Node) -> tuple[ir.Node, ir.Node, ir.Node]:
    """For each item, in the order they were fed: its score, its lambda and the queries' mean NDCG."""
    rows = common_rows(*operands)
    require(rows is not None and all(x.size == 1 for x in operands), "the operands must be scalars with a batch axis")
    columns = [output_node(ir.broadcast(ir.reshape(x, (1,)), (1,), rows)) for x in operands]
    found = criterion(RANKING, columns, ir.Type(operands[0].dtype, (2,), rows), job)
    return columns[0], ir.slice_axis(found, 0, 0, 1), ir.slice_axis(found, 0, 1, 1)


def _lambda_rank(context: Context, *operands: ir.Node) -> ir.Node:
    scores, lambdas, mean = ranked(NDCG_AND_LAMBDAS if context.is_training else NDCG, *operands)
    return with_gradient(100 * ir.sum_all(1 - mean), scores, lambdas)


def _neighbours(packing: Packing, shift: int, count: int) -> np.ndarray:
    distances = np.concatenate([[0], shift + np.arange(count)])
    return (np.arange(packing.count)[:, np.newaxis] + distances) % max(1, packing.count)


def _unit(x: ir.Node) -> ir.Node:
    x = ir.reshape(x, (x.size,))
    return x / ir.scalar.sqrt(ir.reduce(x * x, [0]))


def _cosines(context: Context, x: ir.Node, y: ir.Node, shift: int, num_negative_samples: int) -> ir.Node:
    require(x.shape == y.shape, "the operands differ in shape")
    rows, count = common_rows(x, y), num_negative_samples
    require(x.rows == y.rows is not None, "both operands need a batch axis")
    index = context.preparation.array(ir.Type(ir.INDEX, (count + 1,), rows), _neighbours, rows, shift, count)
    return ir.reshape(ir.reduce(ir.gather(_unit(y), index) * _unit(x), [1]), (count + 1,))


_LAMBDA_RANK = Operation("LambdaRank", _lambda_rank, takes_context=True)
_COSINES = Operation("CosDistanceWithNegativeSamples", _cosines, complete_broadcast, takes_context=True)


def lambda_rank(output: Any, gain: Any, group: Any, name: str = "") -> Function:
    """100 * (1 - the queries' mean NDCG), times the number of samples. Its gradient is LambdaRank's.

    A query is a run of samples with the same `group`, listed by falling `gain`; `output` scores them.

    >>> score, gain, group = (C.input_variable(1) for _ in range(3))
    >>> data = {score: [[1], [2]], gain: [[1], [0]], group: [[7], [7]]}
    >>> round(float(C.lambda_rank(score, gain, group).eval(data)), 2)
    73.81
    """
    return apply(_LAMBDA_RANK, [output, gain, group], name)


def cosine_distance_with_negative_samples(
    x: Any, y: Any, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """The cosine of x with its own y, then with each y from `shift` samples further on, round the minibatch.

    >>> x, y = C.input_variable(2), C.input_variable(2)
    >>> C.cosine_distance_with_negative_samples(x, y, 1, 1).eval({x: np.eye(2), y: np.eye(2)}).tolist()
    [[1.0, 0.0], [1.0, 0.0]]
    """
    shift, count = operator.index(shift), operator.index(num_negative_samples)
    if not (0 <= shift < 2**62 and 0 <= count <= MAX_NEGATIVE_SAMPLES):
        raise ValueError(f"shift cannot be negative, and the negative samples are 0 to {MAX_NEGATIVE_SAMPLES}")
    return apply(_COSINES, [x, y], name, shift=shift, num_negative_samples=count)
