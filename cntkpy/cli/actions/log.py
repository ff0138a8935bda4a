"""The command's log. Users' scripts parse its figures, so those lines are CNTK's to the character."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.function import variables_in
from cntkpy.config.network import Node


def _opened(config: Config, commands: Sequence[str], is_stamped: bool, rank: int | None) -> IO[str] | None:
    path = config.get("stderr", "").as_path()
    if not path:
        return None
    if is_stamped:
        path = "_".join([path, *commands]) + ".log" + ("" if rank is None else f"rank{rank}")
    elif rank:
        path += f".rank{rank}"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    mode = "a" if config.get("appendLogFile", False).as_bool() else "w"
    return open(path, mode, buffering=1, encoding="utf-8", errors="backslashreplace")


class Log:
    """Writes to the file that ``stderr`` names, or else, from the first worker alone, to the standard error."""

    def __init__(self, config: Config, commands: Sequence[str], rank: int | None) -> None:
        self._is_stamped, self._is_main = config.get("timestamping", False).as_bool(), not rank
        self.file = _opened(config, commands, self._is_stamped, rank)
        self._bar: Any = None

    def __call__(self, line: str = "") -> None:
        line = time.strftime("%m/%d/%Y %H:%M:%S: ") + line if self._is_stamped and line else line
        if self.file:
            self.file.write(line + "\n")
        elif self._bar is not None:
            self._bar.write(line, sys.stderr)
        elif self._is_main:
            sys.stderr.write(line + "\n")

    def warn(self, message: object, *origin: Any) -> None:
        self(f"WARNING: {message}")

    def complete(self) -> None:
        self("__COMPLETED__" if self._is_stamped else "COMPLETED.")

    def show_progress(self, title: str, done: int, total: int, note: str = "") -> None:
        """Draw a bar, if the standard error is a terminal. The numbers are samples."""
        if self._bar is None:
            if not (self._is_main and sys.stderr.isatty()):
                return
            from tqdm import tqdm

            self._bar = tqdm(
                desc=title, total=total, initial=done, postfix=note, unit=" samples", unit_scale=True, leave=False
            )
        self._bar.set_description(title, refresh=False)
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def close(self) -> None:
        self.end_progress()
        if self.file:
            self.file.close()


def figure(value: float, digits: int) -> str:
    return f"{value:.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


class Tally:
    """The sums of some criteria over a pass, and over the minibatches since the last report."""

    def __init__(self, nodes: Sequence[Node], every: int = 0, first: int = 0) -> None:
        variables = variables_in(nodes)
        self.names = [x.name or x.uid for x in variables]
        # Such a criterion gives its value for all the samples so far.
        self._is_cumulative = [bool(Accumulators([x])) and not x.dynamic_axes for x in variables]
        self._every, self._first = every, first
        self.sums, self.samples, self.minibatches = [0.0] * len(nodes), 0, 0
        self.reported, self._reported_sums, self._reported_samples = 0, self.sums, 0

    def add(self, samples: int, sums: Sequence[np.ndarray]) -> bool:
        """Count a minibatch, and say whether a report is due."""
        terms = zip(self.sums, sums, self._is_cumulative, strict=False)
        self.sums = [term.item() if is_cumulative else total + term.item() for total, term, is_cumulative in terms]
        self.samples += samples
        self.minibatches += 1
        return self.minibatches <= self._first or (self._every > 0 and not self.minibatches % self._every)

    def join(self, summed: Callable[[list[float]], list[float]], counts: bool = True) -> None:
        """Add the other workers' totals. Those of a worker that only repeats the first do not count."""
        *self.sums, samples = summed([number if counts else 0 for number in (*self.sums, self.samples)])
        self.samples = int(samples)

    def _figures(self, sums: Sequence[float], samples: int) -> list[tuple[float, int]]:
        terms = zip(self.sums, sums, self._is_cumulative, strict=True)
        return [
            (last, 1) if is_cumulative else (total / (samples or 1), samples) for last, total, is_cumulative in terms
        ]

    @property
    def means(self) -> list[float]:
        return [mean for mean, _ in self._figures(self.sums, self.samples)]

    def _texts(self, figures: Sequence[tuple[float, int]]) -> list[str]:
        return [
            f"{name} = {figure(100 * mean, 3) + '%' if name.endswith('s') else figure(mean, 8)} * {count}"
            for name, (mean, count) in zip(self.names, figures, strict=True)
        ]

    def summary(self, perplexities: Sequence[str] = ()) -> str:
        """Each criterion's mean and count. Those that `perplexities` names are followed by their exponential."""
        texts = self._texts(self._figures(self.sums, self.samples))
        return "; ".join(
            text + f"; perplexity = {math.exp(mean) if mean < 700 else mean * math.inf:.8f}" * (name in perplexities)
            for name, text, mean in zip(self.names, texts, self.means, strict=True)
        )

    def report(self) -> tuple[str, list[float], int]:
        """The criteria since the last report, as text and as means, and the number of samples."""
        samples = self.samples - self._reported_samples
        figures = self._figures([now - then for now, then in zip(self.sums, self._reported_sums, strict=True)], samples)
        self.reported, self._reported_sums, self._reported_samples = self.minibatches, self.sums, self.samples
        return "; ".join(self._texts(figures)), [mean for mean, _ in figures], samples
