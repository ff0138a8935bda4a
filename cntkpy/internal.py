"""The names that programs import from CNTK's private module `cntk.internal`."""

from typing import Any

import numpy as np


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return (value,) if np.isscalar(value) else tuple(value)
