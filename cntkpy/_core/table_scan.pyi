import numpy as np

def split_row(row: bytes, delimiter: int) -> list[bytes] | None: ...
def scan_rows(
    text: bytearray,
    delimiter: int,
    point: int,
    slots: np.ndarray,
    numbers: np.ndarray,
    codes: np.ndarray,
    lines: np.ndarray,
    most_faults: int,
) -> tuple[int, list[list[bytes]], list[dict[str, int]]]: ...
