from collections.abc import Callable
from typing import Any

import numpy as np

from cntkpy._core.devices import DeviceDescriptor
from cntkpy._core.plan_format import PlanSource

def set_timing_listener(listener: Callable[[list[Any], list[float]], None] | None) -> None: ...

class Plan:
    @property
    def source(self) -> PlanSource: ...
    @property
    def device(self) -> DeviceDescriptor: ...
    def __init__(self, source: PlanSource, device: DeviceDescriptor = ...) -> None: ...
    def run(
        self,
        feeds: list[Any],
        counts: list[int] | None = None,
        results: list[np.ndarray] | None = None,
        context: Any = None,
    ) -> list[np.ndarray] | None: ...
    def run_by_key(self, keys: list[Any], arguments: Any) -> list[np.ndarray] | None: ...
