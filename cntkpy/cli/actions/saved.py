"""The files of a training run: ``modelPath.N`` after N epochs, ``modelPath`` at the end, and their checkpoints."""

import os
import re
from contextlib import suppress

from cntkpy._formats.atomic import remove_drafts
from cntkpy._formats.legacy.stream import encoded
from cntkpy.train import checkpoints


class SavedEpochs:
    def __init__(self, path: str, epochs: int) -> None:
        self.path, self.epochs = path, epochs

    def __getitem__(self, done: int) -> str:
        return self.path if done == self.epochs else f"{self.path}.{done}"

    def _present(self) -> list[int]:
        folder, name = os.path.split(self.path)
        pattern = re.compile(re.escape(name) + r"\.([0-9]{1,9})(\.ckp.*)?")
        names = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        numbers = {int(match[1]) for match in map(pattern.fullmatch, names) if match}
        return [done for done in sorted({*numbers, self.epochs}) if done <= self.epochs]

    def has_checkpoint(self, done: int) -> bool:
        """One that CNTK's own command wrote does not count."""
        if not checkpoints.exists(self[done]):
            return False
        with open(checkpoints.files_of(self[done])[1], "rb") as file:
            return not file.read(20).startswith((encoded("BVersion"), encoded("BCKP")))

    def latest(self) -> int | None:
        """The last checkpoint; without any, the last model. Models beyond a checkpoint are of a discarded run."""
        present = self._present()
        found = list(filter(self.has_checkpoint, present)) or [x for x in present if os.path.isfile(self[x])]
        return max(found, default=None)

    def settle(self) -> None:
        """Clear up after a run that was killed."""
        folder, name = os.path.split(self.path)
        remove_drafts(folder or ".", re.escape(name) + r"(\.[0-9]+|\.search)?\.ckp\.pending(-model)?")
        for done in self._present():
            checkpoints.settle(self[done])

    def drop_checkpoints(self, kept: tuple[int, ...]) -> None:
        for done in reversed(self._present()):
            if done not in kept:
                remove(self[done] + ".ckp")

    def drop_epochs(self, epochs: range) -> None:
        for done in reversed(epochs):
            remove(self[done] + ".ckp", self[done])


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
