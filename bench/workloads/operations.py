"""One operation at a time, through `Function.eval`, on a batch of matrices."""

import importlib

from workloads import uniform

# For cntkpy, then for PyTorch. `m` is the library.
OPERATIONS = {
    "sigmoid": (lambda m, x: m.sigmoid(x),) * 2,
    "log": (lambda m, x: m.log(x),) * 2,
    "sin": (lambda m, x: m.sin(x),) * 2,
    "atanh": (lambda m, x: m.atanh(x),) * 2,
    "pow": (lambda m, x: m.pow(x, x),) * 2,
    "softmax": (lambda m, x: m.softmax(x, 1), lambda m, x: x.softmax(2)),
    "softmax, first axis": (lambda m, x: m.softmax(x, 0), lambda m, x: x.softmax(1)),
    "sum": (lambda m, x: m.reduce_sum(x, 1), lambda m, x: x.sum(2)),
    "max, first axis": (lambda m, x: m.reduce_max(x, 0), lambda m, x: x.amax(1)),
    "log-sum-exp": (lambda m, x: m.reduce_log_sum_exp(x, 1), lambda m, x: x.logsumexp(2)),
    "argmax": (lambda m, x: m.argmax(x, 1), lambda m, x: x.argmax(2)),
    "top 5": (lambda m, x: m.top_k(x, 5), lambda m, x: x.topk(5)),
    "transpose": (lambda m, x: m.swapaxes(x, 0, 1), lambda m, x: x.transpose(1, 2).contiguous()),
    "splice": (lambda m, x: m.splice(x, x), lambda m, x: m.cat([x, x], 2)),
    "batched product": (lambda m, x: m.times_transpose(x, x), lambda m, x: x @ x.transpose(1, 2)),
}


def operation(peer, name, shape):
    library, data = importlib.import_module(peer), uniform(*shape) * 0.4 + 0.5
    if peer == "torch":
        tensor, function = library.from_numpy(data), OPERATIONS[name][1]
        return lambda: function(library, tensor)
    model = OPERATIONS[name][0](library, library.input_variable(shape[1:]))
    return lambda: model.eval(data)
