"""A checkpoint's pair of files: a model, and a dictionary beside it.

Two files cannot be replaced in one step. So both are first written under pending names, the dictionary last, and the
new checkpoint counts from the moment that the pending dictionary exists.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from cntkpy._formats import dictionary
from cntkpy._graph.function import Function


def _names(path: str) -> list[tuple[str, str]]:
    """The pending and the final name of the model, and of the dictionary."""
    return [(f"{path}.ckp.pending-model", path), (f"{path}.ckp.pending", f"{path}.ckp")]


def files_of(path: str) -> list[str]:
    """Where the model and the dictionary are, also if a save was cut off."""
    names = _names(path)
    is_pending = os.path.isfile(names[1][0])
    return [pending if is_pending and os.path.isfile(pending) else final for pending, final in names]


def exists(path: str) -> bool:
    return all(map(os.path.isfile, files_of(path)))


def settle(path: str) -> None:
    """Finish or undo a save that was cut off."""
    for current, (pending, final) in zip(files_of(path), _names(path), strict=True):
        if current == pending:
            with suppress(OSError):
                shutil.copymode(final, pending)
            os.replace(pending, final)
        elif os.path.isfile(pending):
            os.unlink(pending)


def save(path: str, model: Function, state: Mapping[str, Any]) -> None:
    (pending_model, _), (pending_state, _) = names = _names(path)
    for _, final in names:
        if not os.path.basename(final) or (os.path.exists(final) and not os.path.isfile(final)):
            raise OSError(f"a checkpoint cannot be saved as {final!r}, which is not a regular file")
    settle(path)
    try:
        model.save(pending_model)
        dictionary.save(pending_state, state)
    finally:
        settle(path)


def plain(value: Any) -> Any:
    """A loaded value with arrays that can be written to, as users' code expects."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turns what goes wrong in using a loaded dictionary into a complaint about its file."""
    try:
        yield
    except dictionary.ModelFileError:
        raise
    except KeyError as error:
        raise dictionary.ModelFileError(f"cannot restore {path}: it lacks the entry {error}") from error
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise dictionary.ModelFileError(f"cannot restore {path}: {error}") from error
