"""Evaluating a model on data that follows from its arguments' names and shapes. Python 3.6 runs this too.

As a script on the original's interpreter, it saves its own version of each case in the folder that it is given, and
records the outputs both of that and of the version that cntkpy has saved there.
"""

import os
import pickle
import sys
import zlib

import numpy as np
import scipy.sparse
from model_cases import cases


def data_for(variable):
    random = np.random.RandomState(zlib.crc32(variable.name.encode()))
    shape = tuple(5 if size < 0 else size for size in variable.shape)

    def samples(count):
        if variable.is_sparse:
            return scipy.sparse.csr_matrix(np.eye(shape[0], dtype=variable.dtype)[random.randint(0, shape[0], count)])
        return random.uniform(0.05, 0.95, (count,) + shape).astype(variable.dtype)  # noqa: RUF005

    return [samples(count) for count in (4, 3, 5)] if len(variable.dynamic_axes) > 1 else samples(3)


def outputs_of(model):
    """For each output, a list of arrays as nested lists."""
    values = model.eval({variable: data_for(variable) for variable in model.arguments})
    values = [values[output] for output in model.outputs] if isinstance(values, dict) else [values]
    parts = [value if len(output.dynamic_axes) > 1 else [value] for output, value in zip(model.outputs, values)]  # noqa: B905
    return [[np.asarray(part).tolist() for part in value] for value in parts]


def main(folder, names):
    import cntk

    def attempt(action):
        try:
            return action()
        except Exception as error:
            return str(error)[:600]

    def own(name, build):
        model = build()
        model.save(os.path.join(folder, name + ".theirs"))
        return outputs_of(model)

    def ours(name):
        return outputs_of(cntk.load_model(os.path.join(folder, name + ".ours")))

    results = {}
    for name, build in cases(cntk).items():
        if not names or name in names:
            print(name, flush=True)
            results[name] = attempt(lambda: own(name, build)), attempt(lambda: ours(name))  # noqa: B023
    with open(os.path.join(folder, "outputs.pickle"), "wb") as file:
        pickle.dump(results, file)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
