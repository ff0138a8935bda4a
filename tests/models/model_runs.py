"""Evaluating a model on data that follows from its arguments' names and shapes. Python 3.6 runs this too.

As a script on the original's interpreter, it records the outputs of each file NAME.ours in a given folder.
"""

import glob
import os
import pickle
import sys
import zlib

import numpy as np
import scipy.sparse


def data_for(variable):
    random = np.random.RandomState(zlib.crc32(variable.name.encode()))
    shape = tuple(5 if size < 0 else size for size in variable.shape)

    def samples(count):
        if variable.is_sparse:
            return scipy.sparse.csr_matrix(np.eye(shape[0], dtype=variable.dtype)[random.randint(0, shape[0], count)])
        return random.uniform(0.05, 0.95, (count, *shape)).astype(variable.dtype)

    return [samples(count) for count in (4, 3, 5)] if len(variable.dynamic_axes) > 1 else samples(3)


def outputs_of(model):
    """For each output, a list of arrays as nested lists."""
    values = model.eval({variable: data_for(variable) for variable in model.arguments})
    values = [values[output] for output in model.outputs] if isinstance(values, dict) else [values]
    parts = [values[k] if len(output.dynamic_axes) > 1 else [values[k]] for k, output in enumerate(model.outputs)]
    return [[np.asarray(part).tolist() for part in value] for value in parts]


def assert_same(found, expected):
    assert not isinstance(found, str), found
    for found_parts, expected_parts in zip(found, expected, strict=True):
        for part, due in zip(found_parts, expected_parts, strict=True):
            np.testing.assert_allclose(np.array(part), np.array(due), rtol=1e-4, atol=1e-5, strict=True)


def attempt(action, *arguments):
    try:
        return action(*arguments)
    except Exception as error:
        return str(error)[:600]


def main(folder):
    import cntk

    results = {
        os.path.basename(path): attempt(lambda path: outputs_of(cntk.load_model(path)), path)
        for path in glob.glob(os.path.join(folder, "*.ours"))
    }
    with open(os.path.join(folder, "outputs.pickle"), "wb") as file:
        pickle.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
