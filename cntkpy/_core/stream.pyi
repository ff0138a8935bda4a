from typing import Any, final

import numpy as np

from cntkpy._core.executor import Plan

@final
class Port:
    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], is_dynamic: bool, is_sparse: bool) -> None: ...

@final
class Route:
    def __init__(
        self,
        plan: Plan,
        feeds: list[np.ndarray | int],
        counts: list[int],
        counted: list[tuple[int, int]],
        samples: list[int],
        state: list[np.ndarray],
    ) -> None: ...

@final
class Stream:
    state: list[np.ndarray] | None
    busy: bool
    def __init__(
        self, inputs: list[Port], outputs: list[Port], routes: dict[tuple[int, ...], Route], is_recurrent: bool
    ) -> None: ...
    def run(self, inputs: Any, outputs: Any, reset: bool) -> list[np.ndarray] | None: ...
