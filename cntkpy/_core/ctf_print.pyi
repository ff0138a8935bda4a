from collections.abc import Sequence

import numpy as np

def print_lines(
    streams: Sequence[tuple[bytes, int, np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray]],
    first: int,
    last: int,
    first_id: int,
) -> np.ndarray: ...
