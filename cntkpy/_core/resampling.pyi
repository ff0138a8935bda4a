import numpy as np

def resample(
    image: np.ndarray,
    tops: np.ndarray,
    row_weights: np.ndarray,
    lefts: np.ndarray,
    column_weights: np.ndarray,
    out: np.ndarray,
) -> None: ...
