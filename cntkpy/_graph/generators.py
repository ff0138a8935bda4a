"""What random operations keep from run to run: a generator, and dropout's rate."""

from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._core.storage import Storage
from cntkpy._core.twister import Twister
from cntkpy._graph.calls import Call, Context
from cntkpy._graph.initial_values import AUTOMATIC_SEED, seeds

# Finding a generator's place again takes about a second for every 2**32 draws.
MOST_REPLAYED_DRAWS = 2**36


def seed_attributes(seed: int | None) -> dict[str, Any]:
    """The attributes of a new random operation, under CNTK's names."""
    return {"rngSeed": seeds.take() if seed is None or seed == AUTOMATIC_SEED else int(seed) % 2**64, "rngOffset": 0}


def _state_at(seed: int, offset: int) -> np.ndarray:
    skipped = offset if offset <= MOST_REPLAYED_DRAWS else 0
    twister = Twister(seed + offset - skipped)
    twister.skip(skipped)
    return np.concatenate([[offset % 2**63], twister.state()[1:]])


def generator_of(context: Context) -> ir.Node:
    call = context.call
    if context.is_trial:
        return ir.literal(0, ir.INDEX)
    if "generator" not in call.state:
        call.state["generator"] = Storage.holding(_state_at(call.attributes["rngSeed"], call.attributes["rngOffset"]))
    return ir.state(call.state["generator"])


def checked_rate(rate: float) -> float:
    if not 0 <= rate < 1:
        raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")
    return float(rate)


def rate_of(call: Call) -> ir.Node:
    rate = np.array(checked_rate(call.attributes["dropoutRate"]))
    return ir.state(call.state.setdefault("rate", Storage.holding(rate)))


def current_attributes(call: Call) -> dict[str, Any]:
    """The attributes, with `rngOffset` counting the draws so far. A checkpoint needs only that and `rngSeed`."""
    generator = call.state.get("generator")
    return call.attributes | ({"rngOffset": int(generator.array[0])} if generator else {})


def move_generator(call: Call, seed: int, offset: int = 0) -> None:
    """Plans that are already compiled follow."""
    call.attributes.update(rngSeed=int(seed) % 2**64, rngOffset=int(offset))
    if "generator" in call.state:
        call.state["generator"].assign(_state_at(call.attributes["rngSeed"], int(offset)))


def set_attribute(call: Call, name: str, value: Any) -> None:
    if name not in ("dropoutRate", "rngSeed") or name not in call.attributes:
        raise RuntimeError(f"{call.operation.name} has no attribute {name!r} that can be changed")
    if name == "rngSeed":
        move_generator(call, value)
        return
    if "rate" in call.state:
        call.state["rate"].assign(checked_rate(value))
    call.attributes[name] = float(value)
