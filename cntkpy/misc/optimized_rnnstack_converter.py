"""CNTK needs this step before `optimized_rnnstack` can run on a CPU."""

from cntkpy._graph.function import Function


def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """The model as it is, since the operation runs on every device here.

    >>> model = C.relu(C.input_variable(2))
    >>> C.misc.convert_optimized_rnnstack(model) is model
    True
    """
    return cudnn_model
