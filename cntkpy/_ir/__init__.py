"""The intermediate representation: a few primitives, each with its shape rule and its gradient.

A node is a tensor of static shape, repeated for a number of rows that is known only at run time. A program is a
list of root nodes: results, and effects on storage. The graph is acyclic but for `delay`, which reads another step
of a node that may depend on it. The gradient of a delay is the opposite delay, so back-propagation through time
needs no rule of its own.
"""

from cntkpy._ir.autodiff import gradients
from cntkpy._ir.callbacks import HostCall, at_once, callback, kept_alive
from cntkpy._ir.effects import add_sparse_gradient, store, store_rows
from cntkpy._ir.elementwise import cast, elementwise, reduce, scalar, sum_all
from cntkpy._ir.indexing import gather, scatter
from cntkpy._ir.leaves import feed, filled, literal, positions, state
from cntkpy._ir.nodes import BATCH, INDEX, AxisError, Kind, Node, Primitive, Rows, Type
from cntkpy._ir.products import product
from cntkpy._ir.selection import count_up, one_hot, take, top_k
from cntkpy._ir.sequences import Index, align_rows, close_delay, fold_steps, is_sequence, open_delay, sequence_index
from cntkpy._ir.softmax import argmax, cross_entropy, softmax
from cntkpy._ir.sparse import dense, distinct, sparse_gradient, sparse_product, sparse_rows
from cntkpy._ir.views import broadcast, concat, detach, reshape, slice_axis, transpose
from cntkpy._ir.walk import attribute, describe, ordered, rewrite, verify
