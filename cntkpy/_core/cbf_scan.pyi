import numpy as np

class Damage(ValueError): ...

def unpack_dense(
    chunk: np.ndarray, offset: int, count: int, dim: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, int]: ...
def unpack_sparse(
    chunk: np.ndarray, offset: int, count: int, dim: int, dtype: np.dtype
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray, int, bool]: ...
