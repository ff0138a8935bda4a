"""A checkpoint's pair of files."""

import os


def exists(path: str) -> bool:
    return os.path.isfile(path) and os.path.isfile(path + ".ckp")
