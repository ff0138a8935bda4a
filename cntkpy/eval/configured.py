"""The model that a config asks to have served."""

import warnings
from dataclasses import replace
from typing import Any

from cntkpy._core.cores import MAX_THREADS
from cntkpy._core.devices import DeviceDescriptor
from cntkpy._core.pool import set_thread_count
from cntkpy._formats.config import Config
from cntkpy._graph import late
from cntkpy._graph.function import Function
from cntkpy._graph.variables import Constant, StoredVariable, Variable, as_dtype
from cntkpy.config.builders import BUILDERS, network_from_config
from cntkpy.config.devices import named_device
from cntkpy.config.network import Network


def _in_precision(model: Function, dtype: Any) -> Function:
    def converted(leaf: Variable) -> Variable:
        if isinstance(leaf, StoredVariable):
            return Constant(leaf.value, dtype=dtype, name=leaf.name)
        return Variable(leaf.shape, dtype, False, leaf.is_sparse, leaf.dynamic_axes, leaf.name)

    substitutions = {leaf: converted(leaf) for leaf in model.inputs if leaf.dtype != dtype}
    return model.clone("share", substitutions) if substitutions else model


def served_model(source: Any, dtype: Any) -> tuple[Network, DeviceDescriptor | None]:
    config = Config.of(source)
    asked = config.find("deviceId")
    device = None if asked is None or str(asked).lower() == "auto" else named_device(asked)
    if any(builder in config for builder in BUILDERS):
        network = network_from_config(config, dtype)
    elif "modelPath" in config:
        model = late.load_model(config["modelPath"].as_path())
        network = Network.of(model if dtype is None else _in_precision(model, as_dtype(dtype)))
    else:
        raise config.error("there is neither an NDLNetworkBuilder nor a modelPath")
    if listed := config.find("outputNodeNames"):
        names = [str(name) for name in listed.as_array()]
        if unknown := [name for name in names if name not in network]:
            warnings.warn(f"{listed.location}: outputNodeNames: skipping the unknown nodes {unknown}", stacklevel=3)
        network = replace(network, outputs=tuple(network[name] for name in names if name in network))
    if threads := config.find("numCPUThreads"):
        count = threads.as_int(maximum=MAX_THREADS)
        if count > 0:
            set_thread_count(count)
    return network, device
