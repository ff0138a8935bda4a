"""The AutoAdjust block: learning rates and minibatch sizes that follow the criterion."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from cntkpy.cli.actions.log import Log
from cntkpy.cli.actions.sgd import Sgd
from cntkpy.cli.actions.values import ByEpoch, number, one_of
from cntkpy.io.epochs.base import REQUEST_DATA_SIZE

_STEP = 0.618
_MODES = {
    **dict.fromkeys(["None", "false"], ""),
    **dict.fromkeys(["AdjustAfterEpoch", "AfterEpoch", "After"], "after"),
    **dict.fromkeys(["SearchBeforeEpoch", "BeforeEpoch", "Before"], "before"),
}

# From a rate and a minibatch size, the criterion over the epoch's first samples. The model is put back afterwards.
Trial = Callable[[float, int], float]


@dataclass
class Progress:
    """What a checkpoint holds besides the learners, so that a resumed run decides as an unbroken one would."""

    samples: int = 0
    minibatches: int = 0
    rate: float = math.nan
    size: int = 0
    criterion: float = math.inf  # its mean over the last whole interval
    recent: list[float] = field(default_factory=list)  # its values since
    is_reducing: bool = False
    has_gone_back: bool = False  # after which a listed rate would only fail again
    searched_rates: list[float] = field(default_factory=list)
    rate_change: float = 1.0  # in the last search
    best: dict[str, float] = field(default_factory=dict)  # of each criterion on the validation set


class Adjustment:
    def __init__(self, sgd: Sgd, log: Log) -> None:
        block = sgd.block.get("AutoAdjust", {}).as_block()
        self._sgd, self._log = sgd, log
        self.mode = _MODES[block.get("autoAdjustLR", "None").as_choice(*_MODES)]
        if not sgd.rates and self.mode != "before":
            raise sgd.block.error("needs learningRatesPerMB or learningRatesPerSample")
        self.interval = block.get("learnRateAdjustInterval", 1).as_int(0) or 1
        self.rolls_back = self.mode == "after" and block.get("loadBestModel", True).as_bool()
        self.follows_validation = block.get("useCVSetControlLRIfCVExists", True).as_bool()
        self.follows_metric = block.get("useEvalCriterionControlLR", False).as_bool()
        self._keeps_reducing = block.get("continueReduce", False).as_bool()
        self._too_little = block.get("reduceLearnRateIfImproveLessThan", 0).as_float()
        self._plenty = block.get("increaseLearnRateIfImproveMoreThan", math.inf).as_float()
        self._decrease = number(block.get("learnRateDecreaseFactor", _STEP), most=1)
        self._increase = number(block.get("learnRateIncreaseFactor", 1.382), least=1)
        self._remembered = block.get("numPrevLearnRates", 5).as_int(1)
        self._thorough_epochs = block.get("numBestSearchEpoch", 1).as_int(0)
        self._search_key, amounts = one_of(block, "numMiniBatch4LRSearch", "numSamples4Search")
        self._search_amounts = ByEpoch(amounts or block.get("numMiniBatch4LRSearch", 500), lambda x: x.as_int(1))
        self._tunes_size = block.get("autoAdjustMinibatch", False).as_bool()
        self._size_period = block.get("minibatchSizeTuningFrequency", 1).as_int(1)
        self._largest_size = block.get("minibatchSizeTuningMax", 2**20).as_int(1)
        self._size_margin = number(block.get("minibatchSearchCriterionErrorMargin", 1)) / 100

    def is_listed(self, epoch: int) -> bool:
        """Whether the rate is the schedule's."""
        return not self.mode or epoch < len(self._sgd.rates or ())

    def searches_rate(self, epoch: int) -> bool:
        return self.mode == "before" and not self.is_listed(epoch)

    def searches_size(self, epoch: int) -> bool:
        return self._tunes_size and epoch >= len(self._sgd.sizes)

    def is_due(self, epoch: int) -> bool:
        """Whether the rate is adjusted after this epoch."""
        return self.mode == "after" and not self.is_listed(epoch) and not (epoch + 1) % self.interval

    def trial_samples(self, epoch: int) -> int:
        unit = 1 if self._search_key == "numSamples4Search" else self._sgd.sizes.at(epoch)
        return int(min(self._search_amounts.at(epoch) * unit, self._sgd.epoch_size))

    def adjust(self, progress: Progress, criterion: float) -> bool:
        """Change the rate in the light of an interval's criterion, and say whether training goes on."""
        gain = progress.criterion - criterion
        is_known = progress.criterion != math.inf
        is_slow = math.isnan(criterion) or (is_known and gain <= self._too_little * progress.criterion)
        if is_slow and progress.is_reducing:
            return False
        progress.is_reducing |= is_slow and self._keeps_reducing
        if is_slow or progress.is_reducing:
            progress.rate *= self._decrease
            self._log(f"learnRatePerSample reduced to {progress.rate:.8g}")
        elif is_known and not self._keeps_reducing and gain > self._plenty * progress.criterion:
            progress.rate *= self._increase
            self._log(f"learnRatePerSample increased to {progress.rate:.8g}")
        return True

    def search_rate(self, progress: Progress, epoch: int, trial: Trial) -> None:
        """The largest rate that does no harm; in the first epochs, the best."""
        size, length = self._sgd.sizes.at(epoch), self._sgd.epoch_size
        share = 0.3 if length == REQUEST_DATA_SIZE else math.sqrt(self.trial_samples(epoch) / length)
        rate = max(progress.searched_rates) / _STEP**2 if progress.searched_rates else 1 / 8 / _STEP / math.sqrt(size)
        base = trial(0.0, size)
        if progress.criterion != math.inf:
            base = max(base, share * progress.criterion + (1 - share) * base)
        while True:
            rate *= _STEP
            found = trial(rate, size)
            if found <= base or rate <= max(0.3 * self._sgd.least_rate, 1e-30):
                break
        if epoch < self._thorough_epochs:
            low = 0.01 / size
            found_low = trial(low, size)
            while rate > 1.2 * low:
                if found > found_low:
                    rate *= _STEP
                    found = trial(rate, size)
                else:
                    low /= _STEP
                    found_low = trial(low, size)
            rate = low if found_low < found else rate
        self._log(
            f" SearchForBestLearnRate Epoch[{epoch + 1}]: Best learningRatePerSample = {rate:.10g}, "
            f"baseCriterion={base:.10g}"
        )
        progress.rate_change = rate / progress.rate if progress.rate > 0 else 1.0
        progress.rate, progress.searched_rates = rate, [*progress.searched_rates, rate][-self._remembered :]

    def search_size(self, progress: Progress, epoch: int, rate_change: float, trial: Trial) -> int:
        """The largest multiple of 64, in steps of the root of 2, that does about as well as the least (Seide, 2014)."""
        previous = progress.size if epoch > 1 else 0
        if previous and epoch + 1 > self._size_period and (epoch + 1) % self._size_period:
            return previous
        change = math.sqrt(rate_change * progress.rate_change)
        size: float = max(int(self._sgd.sizes.at(epoch) / (change if 0 < change < 1 else 1)), previous // 2)
        largest = min(self._largest_size, 2 * previous or self._largest_size)
        best, base = largest, math.nan
        # The allowance is for the rounding in two steps.
        while size <= largest * (1 + 1e-9):
            rounded = max(64 * int((size + 32) / 64), 64)
            found = trial(progress.rate, rounded)
            if found > base * (1 + self._size_margin):
                break
            best, base, size = rounded, found if math.isnan(base) else base, size * math.sqrt(2)
        self._log(f" AdaptiveMinibatchSearch Epoch[{epoch + 1}]: Search successful. New minibatchSize is {best}.")
        return best
