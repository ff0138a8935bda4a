"""The hidden Markov models of sequence training: a file of transition matrices and one that ties units to states."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntkpy._formats.textfile import excerpt, line_error, numbered_lines

MAX_STATES = 3
LOG_ZERO = -1e30


class Hmm(NamedTuple):
    """One model: its name, the name of its transition matrix, and its states' class numbers."""

    name: str
    transitions: str
    states: tuple[int, ...]


@dataclass(frozen=True)
class HmmSet:
    """The acoustic model's structure.

    Attributes:
        hmms: The distinct models. Units with the same matrix and states share one, named after the first.
        units: Each unit's index in `hmms`.
        transitions: Log probabilities by name, float32. Rows are the entry and the states; columns are the states and
            the exit.
        states: Each state's class number.
    """

    hmms: tuple[Hmm, ...]
    units: Mapping[str, int]
    transitions: Mapping[str, np.ndarray]
    states: Mapping[str, int]


def _read_transitions(path: str) -> dict[str, np.ndarray]:
    matrices = {}
    for line, text in numbered_lines(path):
        name, *fields = text.split()
        try:
            size = int(fields[0]) + 1 if fields else 0
            if not 1 < size <= MAX_STATES + 1 or len(fields) != size * size + 1:
                raise ValueError(f"expected a name, n from 1 to {MAX_STATES}, and (n + 1) x (n + 1) probabilities")
            matrix = np.array(fields[1:], np.float64).reshape(size, size)
            if not np.all((matrix >= 0) & (matrix <= 1)):
                raise ValueError("probabilities lie between 0 and 1")
            if name in matrices:
                raise ValueError("it is defined twice")
        except ValueError as error:
            raise line_error(path, line, f"matrix {excerpt(name)}: {error}") from None
        matrices[name] = np.log(matrix, out=np.full_like(matrix, LOG_ZERO), where=matrix > 1e-10).astype(np.float32)
    return matrices


def read_hmms(tying_path: str, transitions_path: str, states: Mapping[str, int]) -> HmmSet:
    transitions = _read_transitions(transitions_path)
    hmms: list[Hmm] = []
    units: dict[str, int] = {}
    shared: dict[tuple[str, ...], int] = {}
    for line, text in numbered_lines(tying_path):
        unit, *definition = text.split()
        matrix, *names = definition or [""]
        unknown = [name for name in names if name not in states]
        if unit in units:
            fault = "it is defined twice"
        elif matrix not in transitions:
            fault = f"the matrix {excerpt(matrix)} is not in {transitions_path}"
        elif len(names) != len(transitions[matrix]) - 1:
            fault = f"it lists {len(names)} states, but its matrix has {len(transitions[matrix]) - 1}"
        elif unknown:
            fault = f"the state {excerpt(unknown[0])} is not in the state list"
        else:
            units[unit] = shared.setdefault(tuple(definition), len(hmms))
            if units[unit] == len(hmms):
                hmms.append(Hmm(unit, matrix, tuple(states[name] for name in names)))
            continue
        raise line_error(tying_path, line, f"unit {excerpt(unit)}: {fault}")
    return HmmSet(tuple(hmms), units, transitions, dict(states))
