"""What the actions share. Each reads its keys when it is made, so that a fault shows before any of them runs."""

import os
import re
from collections.abc import Sequence

from cntkpy import device
from cntkpy._formats.config import Config, Value
from cntkpy.cli.actions.log import Log
from cntkpy.cli.actions.parallel import Workers
from cntkpy.config import Network, load_network, network_from_config
from cntkpy.config.builders import BUILDERS, builder_of
from cntkpy.config.devices import named_device
from cntkpy.config.files import whole_function
from cntkpy.config.network import Node


def node_named(network: Network, name: Value) -> Node:
    try:
        node: Node = network[str(name)]
    except ValueError as error:
        raise name.error(str(error)) from None
    return node


def path_for(path: str, separator: str, name: str) -> str:
    """The file for a node. Its name comes from a model file, and must not lead to another folder."""
    return path + separator + re.sub(r"[/\\\0]", "_", name)


class Action:
    is_for_all_workers = True

    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        self.block, self.log, self.workers = block, log, workers
        self.is_verbose = block.get("traceLevel", 0).as_int() > 0
        self._asked_device = block.get("deviceId", "auto")
        self.device = named_device(self._asked_device)

    def take_device(self) -> None:
        if not device.try_set_default_device(self.device):
            raise self._asked_device.error(f"{self.device} cannot be used")
        if str(self._asked_device).lower() == "auto":
            self.log("deviceId = auto: using the CPU. A GPU is used only when asked for, as by deviceId=0.")

    def run(self) -> None:
        raise NotImplementedError


class ModelAction(Action):
    """Works on the model at ``modelPath``; without one, on a builder's new network.

    Many configs repeat the builder in their test, where it long had no effect. So a model that exists comes first.
    """

    def __init__(self, block: Config, log: Log, workers: Workers) -> None:
        super().__init__(block, log, workers)
        self._can_build = any(map(block.__contains__ if "modelPath" not in block else block.has_own, BUILDERS))
        if self._can_build:
            builder_of(block)
        self.path = (block.get("modelPath", "") if self._can_build else block["modelPath"]).as_path()

    def network(self) -> Network:
        if not self._can_build or os.path.exists(self.path):
            return load_network(self.path)
        network = network_from_config(self.block)
        if self.path and whole_function(network).parameters:
            raise self.block["modelPath"].error(f'there is no model {self.path}; for an untrained one, set it to ""')
        return network

    def listed_nodes(self, network: Network, key: str, default: Sequence[Node]) -> list[Node]:
        """As in CNTK, a list may name the nodes of several models."""
        names = [name for name in self.block.get(key, []).as_array() if str(name)]
        known = [name for name in names if str(name) in network] or names
        nodes = [node_named(network, name) for name in known] or default
        for name in names:
            if name not in known:
                self.log.warn(name.error(f"the model has no node named {str(name)!r}; it is skipped"))
        if not nodes:
            raise self.block.error(f"the model does not say which nodes to use; name them in {key}")
        return list({node.uid: node for node in nodes}.values())
