"""The SGD block: its schedules by epoch, and the learners that it asks for."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cntkpy import learners
from cntkpy._formats.config import Config, Value
from cntkpy._graph.calls import Call
from cntkpy._graph.variables import Parameter
from cntkpy.cli.actions.values import MAX_EPOCHS, ByEpoch, epoch_size, number, one_of
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE
from cntkpy.learners import Learner


def _single(value: float) -> float:
    """CNTK keeps rates and momenta in float32, whatever the precision."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


class Sgd:
    def __init__(self, block: Config) -> None:
        self.block = block
        self.epochs = block["maxEpochs"].as_int(1, MAX_EPOCHS)
        self.epoch_size = epoch_size(block.get("epochSize", 0))
        self.sizes = ByEpoch(block.get("minibatchSize", 256), lambda size: size.as_int(1))
        if self.epoch_size < max(self.sizes):
            raise block["epochSize"].error(f"is less than a minibatch of {max(self.sizes)}")
        uses_all = block.get("useAllDataForPreComputedNode", True).as_bool()
        self.precomputed_samples = REQUEST_DATA_SIZE if uses_all else self.epoch_size
        self._rate_key, rates = one_of(block, "learningRatesPerMB", "learningRatesPerSample")
        self.rates = ByEpoch(rates, partial(number, most=1e30)) if rates else None
        self.least_rate = number(block.get("minLearningRatePerSample", 1e-9))
        self._momentum_key, momenta = one_of(block, "momentumPerMB", "momentumPerSample", "momentumAsTimeConstant")
        below = math.inf if self._momentum_key == "momentumAsTimeConstant" else 1
        self._momenta = ByEpoch(momenta or block.get("momentumPerMB", 0.9), partial(number, below=below))
        self.dropout_rates = ByEpoch(block.get("dropoutRate", 0), partial(number, below=1))
        self._time_constants = {
            "normalization_time_constant": ByEpoch(block.get("batchNormalizationTimeConstant", 0), Value.as_float),
            "blend_time_constant": ByEpoch(
                block.get("batchNormalizationBlendTimeConstant", 0), partial(number, below=None)
            ),
        }
        self._spares_normalization = block.get("disableRegInBatchNormalization", False).as_bool()
        self._regularization = {
            "l1_regularization_weight": number(block.get("L1RegWeight", 0)),
            "l2_regularization_weight": number(block.get("L2RegWeight", 0)),
        }
        self._options = {
            "gaussian_noise_injection_std_dev": number(block.get("gaussianNoiseInjectStd", 0)),
            "gradient_clipping_with_truncation": block.get("gradientClippingWithTruncation", True).as_bool(),
            "gradient_clipping_threshold_per_sample": number(
                block.get("clippingThresholdPerSample", math.inf), below=None
            ),
        }
        self._factory, self._takes_momentum = self._update_type()

    def _update_type(self) -> tuple[Callable[..., Learner], bool]:
        block = self.block
        kind = block.get("gradUpdateType", "None").as_choice(
            "None", "Normal", "Simple", "AdaGrad", "RmsProp", "FSAdaGrad"
        )
        averaging: Any = {"need_ave_multiplier": block.get("normWithAveMultiplier", True).as_bool()}
        if kind == "AdaGrad" or block.get("useAdagrad", False).as_bool():
            return partial(learners.adagrad, **averaging), False
        if kind == "RmsProp":
            defaults = {"inc": 1.2, "dec": 0.75, "max": 10, "min": 0.1}
            steps: Any = {key: number(block.get(f"rms_wgt_{key}", default)) for key, default in defaults.items()}
            return partial(learners.rmsprop, gamma=number(block.get("rms_gamma", 0.99)), **steps, **averaging), False
        if kind == "FSAdaGrad":
            variance = learners.momentum_as_time_constant_schedule(number(block.get("varianceTimeConstant", 720000)))
            return partial(learners.fsadagrad, variance_momentum=variance), True
        if not any(self._momenta):
            return learners.sgd, False
        return learners.nesterov if block.get("useNAG", False).as_bool() else learners.momentum_sgd, True

    def rate(self, epoch: int, samples: int) -> float:
        """For one sample, if the listed minibatch has so many."""
        assert self.rates
        return _single(_single(self.rates.at(epoch)) / (samples if self._rate_key == "learningRatesPerMB" else 1))

    def momentum(self, epoch: int, samples: int) -> float:
        """Likewise."""
        value = _single(self._momenta.at(epoch))
        if self._momentum_key == "momentumAsTimeConstant":
            return _single(math.exp(-1 / value)) if value else 0.0
        return value if self._momentum_key == "momentumPerSample" else value ** (1 / samples)

    def check_against(self, calls: Sequence[Call]) -> None:
        """Minibatches are never split, which changes the result only under batch normalisation."""
        parts, room = (self.block.get(key, 0) for key in ("numSubminibatches", "maxSamplesInRAM"))
        if any(call.operation.name == "BatchNormalization" for call in calls):
            for value, splits in (parts, parts.as_int() > 1), (room, 0 < room.as_int() < max(self.sizes)):
                if splits:
                    raise value.error("is not supported with BatchNormalization, whose statistics it would change")

    def learners(self, parameters: Sequence[Parameter], calls: Sequence[Call], momenta: list[float]) -> list[Learner]:
        """They count an epoch as a sweep, and are given their rate before each."""
        normalizations = [call for call in calls if call.operation.name == "BatchNormalization"]
        spared = {x for call in normalizations for x in call.operands[1:3] if self._spares_normalization}
        rate = learners.learning_parameter_schedule_per_sample(0)
        options: dict[str, Any] = dict(self._options)
        if self._takes_momentum:
            options["momentum"] = learners.momentum_schedule_per_sample(momenta)
        groups = [
            ([x for x in parameters if x not in spared], self._regularization),
            ([x for x in parameters if x in spared], {}),
        ]
        made = [self._factory(group, rate, **options, **weights) for group, weights in groups if group]
        # Otherwise the noise would depend on what the process has built before.
        for place, learner in enumerate(made):
            learner.restore_from_checkpoint(learner.create_checkpoint() | {"noise_injection_seed": place << 48})
        return made

    def time_constants(self, epoch: int) -> dict[str, float]:
        """Those of batch normalisation. Until a schedule has left 0, each node keeps its own."""
        return {name: listed.at(epoch) for name, listed in self._time_constants.items() if any(listed[: epoch + 1])}
