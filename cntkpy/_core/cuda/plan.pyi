from typing import final

from cntkpy._core.executor import Plan

@final
class GpuPlan(Plan):
    @property
    def graph_count(self) -> int: ...
