from collections.abc import Sequence
from typing import NamedTuple

class Properties(NamedTuple):
    device_id: int
    name: str
    version_major: int
    version_minor: int
    total_memory: int
    multiprocessors: int

def device_count() -> int: ...
def properties(index: int) -> Properties: ...

class Context:
    def __init__(self, index: int) -> None: ...
    def synchronize(self) -> None: ...
    def load(self, kernels: Sequence[tuple[str, str]]) -> dict[tuple[str, str], int]: ...
