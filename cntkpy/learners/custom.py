"""Learners whose rule is the user's: as a graph, or as Python code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy import _ir as ir
from cntkpy._graph.function import combine, required_parameters
from cntkpy._graph.initial_values import seeds
from cntkpy._graph.lowering import Lowering
from cntkpy._graph.preparation import Stages
from cntkpy._graph.variables import Constant, Parameter, StoredVariable
from cntkpy._graph.walk import flow_of
from cntkpy._runtime.array_view import NDArrayView
from cntkpy._runtime.executable import Bindings
from cntkpy.learners.learner import Learner

__all__ = ["UserLearner", "universal"]


class UserLearner(Learner):
    """The base of a learner that is written in Python: override `update`.

    For state of its own to be in checkpoints, a subclass extends `create_checkpoint` and `restore_from_checkpoint`.

    >>> class Signs(C.UserLearner):
    ...     def update(self, gradient_values, training_sample_count, sweep_end):
    ...         for parameter, gradient in gradient_values.items():
    ...             parameter.value = parameter.value - self.learning_rate() * np.sign(gradient.asarray())
    ...         return True
    >>> x, w = C.input_variable(1), C.parameter(1)
    >>> C.Trainer(None, x * w, Signs([w], 0.5)).train_minibatch([[7]]), w.value.tolist()
    (True, [-0.5])
    """

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Any, as_numpy: bool = True) -> None:
        super().__init__(parameters, lr_schedule)
        self.as_numpy = as_numpy

    def update(self, gradient_values: Mapping[Any, Any], training_sample_count: int, sweep_end: bool = False) -> bool:
        """Change the parameters, given an `NDArrayView` of each one's summed gradient. Return False to end training."""
        raise NotImplementedError(f"{type(self).__name__} must implement update")

    def update_roots(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        return [ir.dense(gradients[parameter]) for parameter in self.parameters]

    def end_minibatch(self, samples: int, is_sweep_end: bool, results: Sequence[np.ndarray]) -> bool:
        views = {x: NDArrayView.from_dense(y, borrow=True) for x, y in zip(self.parameters, results, strict=True)}
        verdict = self.update(views, samples, is_sweep_end)
        return super().end_minibatch(samples, is_sweep_end, results) and (verdict is None or bool(verdict))


class _GraphLearner(Learner):
    def __init__(self, update_func: Callable[..., Any], parameters: Iterable[Parameter]) -> None:
        super().__init__(parameters, 1)
        if len(required_parameters(update_func)) != 2:
            raise ValueError("universal: update_func must take two arguments, the parameters and their gradients")
        if unsized := [parameter for parameter in self.parameters if min(parameter.shape, default=1) < 0]:
            raise ValueError(f"universal: the shape of {unsized[0]!r} is not known yet; apply the model to an input")
        self._gradients = [Constant(0, x.shape, x.dtype, name="grad") for x in self.parameters]
        self._function = combine(update_func(self.parameters, list(self._gradients)))
        if self._function.arguments:
            raise ValueError(f"universal: the update cannot depend on inputs; it has {self._function.arguments}")
        given = {*self.parameters, *self._gradients}
        self._state = [x for x in self._function.inputs if isinstance(x, StoredVariable) and x not in given]
        # As every learner of CNTK does; the initial values of later parameters depend on it.
        self._noise_seed = seeds.take()

    def update_roots(self, gradients: Mapping[Parameter, ir.Node]) -> list[ir.Node]:
        lowering = Lowering(
            flow_of(self._function.outputs, whole_blocks=False), {}, Stages((), Bindings(), {}), is_training=False
        )
        pairs = zip(self._gradients, self.parameters, strict=True)
        actual = {lowering[x]: ir.dense(gradients[parameter]) for x, parameter in pairs if x in lowering.nodes}
        return ir.rewrite(lowering.effects, lambda node, old: actual.get(old, node))

    def begin_minibatch(self, samples: int) -> bool:
        self._report("Learning rate", self._learning_rate_schedule)
        return self.learning_rate() != 0

    def create_checkpoint(self) -> dict[str, Any]:
        return super().create_checkpoint() | {
            "noise_injection_seed": self._noise_seed,
            "master_parameter_updated": False,
            "smoothed_gradients": [np.zeros((), parameter.dtype) for parameter in self.parameters],
            "update_state": [variable.value for variable in self._state],
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        super().restore_from_checkpoint(checkpoint)
        if "update_state" in checkpoint:
            for variable, value in zip(self._state, checkpoint["update_state"], strict=True):
                variable.value = value


def universal(update_func: Callable[..., Any], parameters: Iterable[Parameter]) -> Learner:
    """A learner whose step is the graph of `assign` operations that ``update_func(parameters, gradients)`` returns.

    The gradients are sums over the minibatch. The graph is fused into the training step like a built-in rule.

    >>> w = C.parameter(1)
    >>> halving = C.universal(lambda ps, gs: C.combine([C.assign(p, p - g / 2) for p, g in zip(ps, gs)]), [w])
    >>> halving.update({w: [4]}, 1), w.value.tolist()
    (True, [-2.0])
    """
    return _GraphLearner(update_func, parameters)
