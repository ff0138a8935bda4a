"""The recipes, in modules named as those of the CPU's kernels."""

from cntkpy._core.cuda.kernels import maps, product, reduce, rows, sparse
