from cntkpy._core.executor import Plan

class GpuPlan(Plan):
    @property
    def graph_count(self) -> int: ...
