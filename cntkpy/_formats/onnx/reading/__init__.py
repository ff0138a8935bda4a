"""From ONNX to a Function.

ONNX's batch and time are ordinary axes, in any position. Each value here is either an array, known now, or a `Tensor`:
a variable and the places of its dynamic axes. A size that is not fixed is written as a large prime, so that a graph's
arithmetic on shapes is done on arrays and its results are recognised by division.
"""
