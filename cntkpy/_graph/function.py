"""CNTK's `Function`: a view of the graph under one call."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy._core.devices import DeviceDescriptor, resolve_device
from cntkpy._graph import late
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.calls import BLOCK, COMBINE, Body, Call, Operation
from cntkpy._graph.cloning import CloneMethod, clone_graph, replace_in_place
from cntkpy._graph.evaluation import BackPropState, Evaluation, backward
from cntkpy._graph.inference import result_types, settle_types
from cntkpy._graph.operators import Operators
from cntkpy._graph.variables import Constant, Parameter, Placeholder, StoredVariable, Variable
from cntkpy._graph.walk import calls_under, flow_of, leaves_under

_OUTPUT_PROPERTIES = ("shape", "dtype", "dynamic_axes", "is_sparse", "needs_gradient")


class Function(Operators):
    """A computation from inputs to outputs. Operations and layers return these.

    As a decorator, it turns a Python function of variables into one whose arguments are placeholders:

    >>> @C.Function
    ... def residual(x):
    ...     return x + C.relu(x)
    >>> residual(C.constant([-1, 2])).eval().tolist()
    [-1.0, 4.0]
    """

    _call: Call
    _is_composite = True
    _signature: tuple[Variable, ...] | None = None
    _evaluation: Evaluation | None = None
    _direct: tuple[Any, list[Variable]] | None = None

    def __init__(self, definition: Callable[..., Any]) -> None:
        placeholders = tuple(Placeholder(name=name) for name in required_parameters(definition))
        result = definition(*placeholders)
        self._call = (result if isinstance(result, Function) else combine(result))._call
        self._signature, self.__doc__ = placeholders, definition.__doc__

    @staticmethod
    def of_call(call: Call, is_composite: bool = True, signature: Iterable[Variable] | None = None) -> "Function":
        function = object.__new__(Function)
        function._call, function._is_composite = call, is_composite
        function._signature = None if signature is None else tuple(signature)
        return function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and (self._call, self._is_composite) == (other._call, other._is_composite)

    def __hash__(self) -> int:
        return hash(self._call)

    def __repr__(self) -> str:
        kind = f"Composite({self.root_function.op_name})" if self._is_composite else self.op_name
        return f"{kind}: {', '.join(map(repr, self.arguments))} -> {', '.join(map(repr, self.outputs))}"

    def __getattr__(self, name: str) -> Any:
        """A property of the only output, or else whatever has this name in the graph or in the root's block."""
        if name in _OUTPUT_PROPERTIES:
            return getattr(self.output, name)
        if not name.startswith("_"):
            found = (self.block_root.find_by_name(name) if self._call.body else None) or self.find_by_name(name)
            if found is not None:
                return found
        raise AttributeError(f"nothing in this function is named {name!r}")

    @property
    def name(self) -> str:
        return self._call.name

    @name.setter
    def name(self, name: str) -> None:
        self._call.name = name

    @property
    def uid(self) -> str:
        return "CompositeFunction" * self._is_composite + self._call.uid

    @property
    def op_name(self) -> str:
        if self._is_composite:
            return "CompositeFunctionOpName"
        return self._call.body.op_name if self._call.body else self._call.operation.name

    @property
    def attributes(self) -> dict[str, Any]:
        return {} if self._is_composite else dict(self._call.attributes)

    @property
    def is_composite(self) -> bool:
        return self._is_composite

    @property
    def is_primitive(self) -> bool:
        return not self._is_composite

    @property
    def is_block(self) -> bool:
        return self.is_primitive and self._call.body is not None

    @property
    def root_function(self) -> "Function":
        """The last call alone: its `inputs` are its operands."""
        return Function.of_call(self._call, is_composite=False)

    def _body(self) -> Body:
        if self._call.body is None:
            raise RuntimeError(f"{self!r} is not a block")
        return self._call.body

    @property
    def block_root(self) -> "Function":
        return Function.of_call(self._body().root)

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        return list(zip(self._body().placeholders, self._call.operands, strict=True))

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return self._call.outputs

    @property
    def output(self) -> Variable:
        outputs = self._call.outputs
        if len(outputs) != 1:
            raise RuntimeError(f"the function has {len(outputs)} outputs; choose one of `outputs`")
        return outputs[0]

    def _inputs(self, stored_order: bool = False) -> list[Variable]:
        call = self._call
        if self._is_composite:
            return leaves_under(call, stored_order)
        inner = leaves_under(call.body.root, stored_order=True) if call.body else []
        return [leaf for leaf in inner if isinstance(leaf, StoredVariable)] + call.operands

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return tuple(self._inputs())

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that are neither parameters nor constants."""
        found = tuple(dict.fromkeys(x for x in self._inputs() if not isinstance(x, StoredVariable)))
        declared = [x for x in self._signature or () if x in found]
        return (*declared, *(x for x in found if x not in declared)) if declared else found

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The arguments that a call of this function gives, in order."""
        return self.arguments if self._signature is None else self._signature

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(x for x in self._inputs(stored_order=True) if isinstance(x, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(x for x in self._inputs(stored_order=True) if isinstance(x, Constant))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        return tuple(x for x in self.arguments if x.is_placeholder)

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        """The functions and leaves with this name. `depth` is how many levels of blocks to enter; -1 for all."""
        found: dict[Any, None] = {}
        roots = [(self._call, depth)]
        for root, levels in roots:
            for call in calls_under(root):
                function = Function.of_call(call, is_composite=False)
                candidates: list[Any] = [function, *(x for x in function.inputs if not x.is_output)]
                found.update(dict.fromkeys(x for x in candidates if x.name == name))
                if call.body and levels:
                    roots.append((call.body.root, levels - 1))
        return list(found)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """As `find_all_with_name`, but the one match or None."""
        found = self.find_all_with_name(name, depth)
        if len(found) > 1:
            raise ValueError(f"{len(found)} functions or variables are named {name!r}; use find_all_with_name")
        return found[0] if found else None

    def clone(self, method: CloneMethod | str, substitutions: Mapping[Any, Any] | None = None) -> "Function":
        """A copy with new inputs, in which each key of `substitutions` is replaced by its value.

        >>> x, w = C.input_variable(1), C.parameter(1, init=3)
        >>> (x * w).clone("freeze", {x: C.constant([2])}).eval().tolist()
        [6.0]
        """
        root, replaced = clone_graph(self._call, CloneMethod(method), _variable_map(substitutions or {}))
        signature = [replaced.get(x, x) for x in self._signature or ()]
        is_intact = self._signature is not None and all(x.is_placeholder or x.is_input for x in signature)
        return Function.of_call(root, signature=signature if is_intact else None)

    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> "Function":
        """Replace placeholders in place, and return this function.

        >>> x, total = C.sequence.input_variable(1), C.placeholder()
        >>> running = x + C.sequence.past_value(total)
        >>> running.replace_placeholders({total: running}).eval([[[1], [2], [3]]])[0].tolist()
        [[1.0], [3.0], [6.0]]
        """
        replace_in_place(self._call, _variable_map(substitutions))
        self._signature = None
        return self

    def replace_placeholder(self, substitution: Any) -> "Function":
        """Replace the only placeholder."""
        if len(self.placeholders) != 1:
            raise RuntimeError(f"replace_placeholder needs one placeholder; the function has {len(self.placeholders)}")
        return self.replace_placeholders({self.placeholders[0]: substitution})

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """Match positional and named arguments to the signature."""
        signature = self.signature
        matched = dict(zip(signature, args, strict=False))
        matched.update({x: kwargs[x.name] for x in signature[len(args) :] if x.name in kwargs})
        if not len(matched) == len(signature) == len(args) + len(kwargs):
            raise TypeError(f"the function takes {list(signature)}; got {len(args)} arguments and {list(kwargs)}")
        return matched

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the function to variables, sharing its parameters; or evaluate it on data."""
        matched = self.argument_map(*args, **kwargs)
        if any(isinstance(value, Operators) for value in matched.values()):
            applied = self.clone(CloneMethod.share, matched)
            # The arguments of the functions that were passed become those of the result, in order.
            declared = [value._signature for value in matched.values() if isinstance(value, Function)]
            return Function.of_call(
                applied._call, signature=declared[0] if len(declared) == len(matched) == 1 else None
            )
        return self.eval(matched)

    def __rshift__(self, other: Any) -> "Function":
        """``f >> g`` applies g to the outputs of f."""
        result = other(*self.outputs)
        result = result if isinstance(result, Function) else combine(result)
        return Function.of_call(result._call, signature=self._signature)

    def __lshift__(self, other: "Function") -> "Function":
        return other >> self

    def train(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Any = None,
        parameter_learners: Any = (),
        callbacks: Any = (),
        progress_frequency: Any = None,
        max_epochs: float | None = None,
        epoch_size: int | None = None,
        max_samples: int | None = None,
    ) -> Any:
        """Minimise the first output; a second is the metric. Gives a record of `updates` and `epoch_summaries`.

        The data is a tuple of arrays, or a minibatch source with its `streams`, in the order of the arguments.
        `callbacks` are progress writers and the configurations of `training_session`; a test adds `test_summary`.

        >>> x, w = C.input_variable(1), C.parameter(1)
        >>> history = C.squared_error(x, w).train(np.ones((8, 1)), 8, parameter_learners=C.sgd([w], 0.25), max_epochs=3)
        >>> [epoch.loss for epoch in history.epoch_summaries]
        [1.0, 0.25, 0.0625]
        """
        data = minibatch_source, minibatch_size, streams, model_inputs_to_streams
        limits = max_epochs, epoch_size, max_samples
        return late.train.fitting.train(self, *data, parameter_learners, callbacks, progress_frequency, *limits)

    def test(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Any = None,
        callbacks: Any = None,
    ) -> Any:
        """A record of the mean `metric` (the second output, or the only one) and the `samples`, for data as in `train`.

        >>> C.square(C.input_variable(1)).test(np.array([[1], [3]])).metric
        5.0
        """
        data = minibatch_source, minibatch_size, streams, model_inputs_to_streams
        return late.train.fitting.test(self, *data, callbacks)

    def on_epoch_start(self) -> None:
        """Reset every `epoch_accumulator` that the outputs depend on."""
        Accumulators(self.outputs).reset()

    def _plans(self) -> Evaluation:
        return self._evaluation or self.__dict__.setdefault("_evaluation", Evaluation())

    def eval(
        self, arguments: Any = None, outputs: Any = None, device: DeviceDescriptor | None = None, as_numpy: bool = True
    ) -> Any:
        """The value of the output, or a dictionary of values if there are several.

        `arguments` maps inputs, or their names, to data; with one input it may be the data alone. A value is an array
        with the batch axis first, or a list of arrays for sequences.

        >>> x = C.input_variable(2)
        >>> (x * x).eval({x: [[1, 2], [3, 4]]}).tolist()
        [[1.0, 4.0], [9.0, 16.0]]
        """
        is_plain = outputs is None and device is None and as_numpy
        if (
            is_plain
            and self._direct is not None
            and (results := self._direct[0].run_by_key(self._direct[1], arguments))
        ):
            return results[0]
        values = self.forward(arguments, outputs, None, device, as_numpy)[1]
        if len(values) > 1:
            return values
        [(output, value)] = values.items()
        if is_plain:
            self._direct = self._plans().direct_plan(output)
        return value

    def forward(
        self,
        arguments: Any,
        outputs: Any = None,
        keep_for_backward: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackPropState | None, dict[Variable, Any]]:
        """The state for a `backward` from the outputs in `keep_for_backward`, and the values of `outputs`."""
        resolve_device(device)
        outputs = self.outputs if outputs is None else variables_in(outputs)
        return self._plans().forward(arguments, outputs, variables_in(keep_for_backward), as_numpy)

    def backward(
        self, state: BackPropState, root_gradients: Mapping[Any, Any], variables: Any, as_numpy: bool = True
    ) -> dict[Variable, Any]:
        """The gradients of `variables`, given those of the outputs that `forward` kept.

        >>> w = C.parameter(2, init=3)
        >>> square = w * w
        >>> state, _ = square.forward({}, keep_for_backward=square.outputs)
        >>> square.backward(state, {square.output: [1, 10]}, [w])[w].tolist()
        [6.0, 60.0]
        """
        seeds = {as_variable(root): seed for root, seed in root_gradients.items()}
        return backward(state, seeds, variables_in(variables), as_numpy)

    def grad(
        self,
        at: Any,
        wrt: Any = None,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Any = None,
    ) -> Any:
        """The gradient of the output's sum for each of `wrt`, by default the arguments that need one.

        One gradient comes bare and several in a dictionary. With `outputs`, their values follow in the same form.

        >>> x = C.input_variable(2, needs_gradient=True)
        >>> (x * x).grad({x: [[1, 2]]}).tolist()
        [[2.0, 4.0]]
        """
        resolve_device(device)
        wanted = variables_in([x for x in self.arguments if x.needs_gradient] if wrt is None else wrt)
        if not wanted or not all(variable.needs_gradient for variable in wanted):
            raise ValueError(f"grad is for parameters and inputs with needs_gradient=True; got {list(wanted)}")
        root = self.output if grad_root is None else as_variable(grad_root)
        found = self._plans().grad(at, root, wanted, variables_in(outputs), as_numpy)
        gradients, values = (next(iter(part.values())) if len(part) == 1 else part for part in found)
        return (gradients, values) if found[1] else gradients


def required_parameters(definition: Callable[..., Any]) -> list[str]:
    """The names of a Python function's positional parameters that have no default."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(definition).parameters.values()
    return [
        parameter.name for parameter in parameters if parameter.kind in kinds and parameter.default is parameter.empty
    ]


def as_variable(operand: Any, dtype: Any = None) -> Variable:
    """A variable itself, a function's only output, or a constant of the given type for numbers and arrays."""
    if isinstance(operand, Variable):
        return operand
    return operand.output if isinstance(operand, Function) else Constant(operand, dtype=dtype)


def variables_in(items: Any) -> tuple[Variable, ...]:
    """The distinct variables of a variable, a function, a collection of those, or None."""
    listed: Any = [items] if isinstance(items, Operators) else () if items is None else items
    if wrong := [item for item in listed if not isinstance(item, Operators)]:
        raise TypeError(f"expected variables or functions, got {wrong[0]!r}")
    return tuple(dict.fromkeys(x for item in listed for x in (item.outputs if isinstance(item, Function) else [item])))


def _variable_map(substitutions: Mapping[Any, Any]) -> dict[Variable, Variable]:
    keys = [as_variable(key) for key in substitutions]
    return {key: as_variable(value, key.dtype) for key, value in zip(keys, substitutions.values(), strict=True)}


def as_operands(op_name: str, operands: Sequence[Any]) -> list[Variable]:
    """Numbers and arrays become constants of the other operands' type."""
    if any(operand is None for operand in operands):
        raise TypeError(f"{op_name}: an operand is None")
    dtypes = [as_variable(operand).dtype for operand in operands if isinstance(operand, Operators)]
    if not dtypes and len(operands) > 1:
        dtypes = [np.float64 for operand in operands if getattr(operand, "dtype", None) == np.float64]
    dtype = next(filter(None, dtypes), None)
    return [as_variable(operand, dtype) for operand in operands]


def apply(operation: Operation, operands: Sequence[Any], name: str = "", **attributes: Any) -> Function:
    """Call an operation."""
    call = Call(operation, as_operands(operation.name, operands), attributes, name)
    call.types = result_types(call, [operand._type for operand in call.operands], call.operands)
    return Function.of_call(call)


def combine(*operands: Any, name: str = "") -> Function:
    """One function with the outputs of all the operands, which may also come as one list.

    >>> len(C.combine([C.relu([1]), C.tanh([1])]).outputs)
    2
    """
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    outputs = [x for item in listed for x in (item.outputs if isinstance(item, Function) else [as_variable(item)])]
    if not outputs:
        raise ValueError("combine needs at least one operand")
    return Function.of_call(Call(COMBINE, outputs, {}, name))


def as_block(
    composite: Function,
    block_arguments_map: Sequence[tuple[Any, Any]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Wrap a function of placeholders as one named operation on the variables that they are paired with.

    >>> p = C.placeholder()
    >>> C.as_block(p * p, [(p, C.constant([3]))], "Square").root_function.op_name
    'Square'
    """
    mapping = _variable_map(dict(block_arguments_map))
    if wrong := [x for x in (*composite.arguments, *mapping) if x not in mapping or not x.is_placeholder]:
        raise ValueError(f"block {block_op_name}: {wrong[0]!r} must be a placeholder that is paired with a variable")
    # The block gets a body of its own, since its types will follow the operands.
    inner = {placeholder: Placeholder(name=placeholder.name) for placeholder in mapping}
    body = Body(block_op_name, clone_graph(composite._call, CloneMethod.share, inner)[0], tuple(inner.values()))
    call = Call(BLOCK, list(mapping.values()), {}, block_instance_name, body)
    within = {call, *calls_under(body.root, into_blocks=True)}
    settle_types(flow_of(call.outputs, within), within)
    return Function.of_call(call)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """As the `Function` decorator, but the result is a block."""

    def decorate(definition: Callable[..., Any]) -> Function:
        inner = Function(definition)
        outer = [Placeholder(name=placeholder.name) for placeholder in inner.signature]
        block = as_block(inner, list(zip(inner.signature, outer, strict=True)), op_name, name)
        return Function.of_call(block._call, signature=outer)

    return decorate
