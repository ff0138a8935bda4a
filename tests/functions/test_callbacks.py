import numpy as np
import pytest

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._runtime.executable import Bindings, Executable


def test_many_inputs_and_a_store_on_every_run():
    storages = [Storage.holding(np.full(3, value, np.float32)) for value in range(40)]
    total = Storage.holding(np.zeros(3, np.float32))
    calls = []

    def add(call):
        calls.append(call.first_row)
        assert not call.inputs[0].flags.writeable
        call.result[...] = sum(call.inputs)

    node = ir.callback(add, [ir.state(storage) * 2 for storage in storages], ir.state(total).type)
    executable = Executable([ir.store(ir.state(total), ir.state(total) + node)])
    executable.run(Bindings())
    executable.run(Bindings())
    assert total.array.tolist() == [4 * 780] * 3 and calls == [None, None]


def test_an_exception_leaves_storage_alone():
    weight = Storage.holding(np.ones(2, np.float32))

    def fail(call):
        raise KeyError("mine")

    state = ir.state(weight)
    executable = Executable([ir.store(state, state + 1), ir.callback(fail, [state], state.type)])
    with pytest.raises(KeyError, match="mine"):
        executable.run(Bindings())
    assert weight.array.tolist() == [1, 1]
