import numpy as np

def align_units(
    scores: np.ndarray,
    classes: np.ndarray,
    transitions: np.ndarray,
    units: np.ndarray,
    starts: np.ndarray,
    durations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]: ...
def sum_paths(
    nodes: int, origin: int, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]: ...
