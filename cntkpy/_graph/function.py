"""CNTK's `Function`: a view of the graph under one call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntkpy._core.devices import DeviceDescriptor, on_device, resolve_device
from cntkpy._graph import late
from cntkpy._graph.accumulators import Accumulators
from cntkpy._graph.calls import BLOCK, COMBINE, Body, Call, Operation
from cntkpy._graph.cloning import CloneMethod, clone_graph, replace_in_place
from cntkpy._graph.evaluation import BackPropState, Evaluation, backward
from cntkpy._graph.inference import result_types, settle_types
from cntkpy._graph.model_format import ModelFormat
from cntkpy._graph.operators import Operators
from cntkpy._graph.pickling import reduced
from cntkpy._graph.signatures import (
    Signature,
    argument_of,
    arguments_for,
    check_argument,
    declared_type,
    match_arguments,
)
from cntkpy._graph.signatures import required_parameters as required_parameters
from cntkpy._graph.structure import Structure
from cntkpy._graph.variables import Constant, Placeholder, Variable
from cntkpy._graph.walk import calls_under, flow_of, leaves_under


class ByVariable(dict[Variable, Any]):
    """Results, which a function with one output finds as well as that output does."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, Structure):
            return self[key.output]
        raise KeyError(key)


class Function(Structure):
    """A computation from inputs to outputs. Operations and layers return these.

    As a decorator, it turns a Python function of variables into one whose arguments are placeholders, or inputs
    where they are annotated with the types of `layers.typing`. Functions can be pickled and deep-copied.

    >>> @C.Function
    ... def residual(x):
    ...     return x + C.relu(x)
    >>> residual(C.constant([-1, 2])).eval().tolist()
    [-1.0, 4.0]
    """

    _evaluation: Evaluation | None = None
    _shortcuts: tuple[Callable[[Any], Any], Callable[[Any], Any]] | None = None

    def __init__(
        self, definition: Callable[..., Any], make_block: bool = False, op_name: str = "", name: str = ""
    ) -> None:
        if isinstance(definition, Function):
            self._call, self._signature = definition._call, definition._signature
            return
        arguments = arguments_for(definition)
        inner = [Placeholder(x._type, x.name) for x in arguments] if make_block else arguments
        result = definition(*inner)
        if result is None:
            raise TypeError(f"{getattr(definition, '__name__', definition)} must return a value to be a Function")
        function = as_composite(result)
        if make_block:
            function = _block_of(function, dict(zip(inner, arguments, strict=True)), op_name or "", name or "")
        self._call, self._signature, self.__doc__ = function._call, arguments, definition.__doc__

    @staticmethod
    def with_signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Function]:
        """The `Function` decorator, with the types of the parameters.

        >>> print(C.Function.with_signature(C.layers.typing.Tensor[3])(lambda x: -x))
        Negate(x: Tensor[3]) -> Tensor[3]
        """
        return lambda definition: Function(Signature(*args, **kwargs)(definition))

    @staticmethod
    def of_call(call: Call, is_composite: bool = True, signature: Iterable[Variable] | None = None) -> Function:
        """For cntkpy's own modules: the function whose root is `call`."""
        function = object.__new__(Function)
        function._call, function._is_composite = call, is_composite
        function._signature = None if signature is None else tuple(signature)
        return function

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self._call, Function.of_call, self._is_composite, self._signature)

    def _signature_after(self, replaced: Mapping[Variable, Variable]) -> tuple[Variable, ...] | None:
        """The declared order of the arguments holds while each is replaced by an input or a placeholder."""
        signature = tuple(dict.fromkeys(replaced.get(x, x) for x in self._signature or ()))
        return signature if signature and all(x.is_placeholder or x.is_input for x in signature) else None

    def clone(self, method: CloneMethod | str, substitutions: Mapping[Any, Any] | None = None) -> Function:
        """A copy with new inputs, in which each key of `substitutions` is replaced by its value.

        >>> x, w = C.input_variable(1), C.parameter(1, init=3)
        >>> (x * w).clone("freeze", {x: C.constant([2])}).eval().tolist()
        [6.0]
        """
        for node in (node for pair in (substitutions or {}).items() for node in pair):
            if not isinstance(node, Operators):
                # A search that found nothing gives None, for which CNTK raises AttributeError.
                kind = AttributeError if node is None else TypeError
                raise kind(f"clone: substitutions map variables or functions to others; got {node!r}")
        given = _variable_map(substitutions or {})
        # An input that a replacement also reads stays one input.
        shared = {x: x for new in given.values() if new.call for x in leaves_under(new.call) if x.is_input}
        root, replaced = clone_graph(self._call, CloneMethod(method), shared | given)
        return Function.of_call(root, signature=self._signature_after(replaced))

    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> Function:
        """Replace placeholders in place, and return this function.

        >>> x, total = C.sequence.input_variable(1), C.placeholder()
        >>> running = x + C.sequence.past_value(total)
        >>> running.replace_placeholders({total: running}).eval([[[1], [2], [3]]])[0].tolist()
        [[1.0], [3.0], [6.0]]
        """
        replaced = _variable_map(substitutions or {})
        replace_in_place(self._call, replaced)
        self._signature = self._signature_after(replaced)
        return self

    def replace_placeholder(self, substitution: Any) -> Function:
        """Replace the only placeholder."""
        if len(self.placeholders) != 1:
            raise RuntimeError(f"replace_placeholder needs one placeholder; the function has {len(self.placeholders)}")
        return self.replace_placeholders({self.placeholders[0]: substitution})

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """Match positional and named arguments to the signature."""
        signature = self.signature
        return match_arguments(signature, [x.name for x in signature], args, kwargs)

    def update_signature(self, *arg_types: Any, **kwarg_types: Any) -> None:
        """Turn the placeholders into inputs of the given types, shapes or sizes. None leaves one as it is.

        >>> layer = C.layers.Dense(2)
        >>> layer.update_signature(3)
        >>> layer.W.shape
        (3, 2)
        """
        replaced = {}
        for argument, given in self.argument_map(*arg_types, **kwarg_types).items():
            if isinstance(given, Operators):
                replaced[argument] = as_variable(given)
            elif declared_type(given):
                replaced[argument] = argument_of(given, argument.name)
            elif given is not None:
                replaced[argument] = late.input_variable(given, name=argument.name)
        for argument, variable in replaced.items():
            check_argument(argument, variable)
        replace_in_place(self._call, {x: replaced[x] for x in self.placeholders if x in replaced})
        self._signature = self._signature_after({x: new for x, new in replaced.items() if x.is_placeholder})

    declare_args = update_signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the function to variables, sharing its parameters; or evaluate it on data.

        Several outputs are evaluated to a tuple.
        """
        matched = self.argument_map(*args, **kwargs)
        if not any(isinstance(value, Operators) for value in matched.values()):
            values = self.eval(matched)
            outputs = self.outputs
            if len(outputs) == 1:
                return values
            return tuple(values[output] if isinstance(values, dict) else values for output in outputs)
        replaced = _variable_map(matched)
        for parameter, argument in replaced.items():
            check_argument(parameter, argument)
        # What the definition took from its surroundings stays as it is.
        root = clone_graph(self._call, CloneMethod.share, replaced, keeps_leaves=True)[0]
        if len(matched) == 1 and isinstance(passed := next(iter(matched.values())), Function):
            return Function.of_call(root, signature=passed._signature)
        return Function.of_call(root, signature=self._signature_after(replaced))

    def __rshift__(self, other: Any) -> Function:
        """``f >> g`` applies g to the outputs of f. A tuple of functions gets an output each, or all the only one."""
        outputs = self.outputs
        if isinstance(other, tuple):
            operands = outputs if outputs[1:] else outputs * len(other)
            result = [function(operand) for function, operand in zip(other, operands, strict=True)]
        else:
            result = other(*outputs)
        return Function.of_call(as_composite(result)._call, signature=self._signature)

    def __lshift__(self, other: Function) -> Function:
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
        distributed: bool = False,
    ) -> Any:
        """A record of the mean `metric` (the second output, or the only one) and the `samples`, for data as in `train`.

        With `distributed`, all workers call this, and share the data.

        >>> C.square(C.input_variable(1)).test(np.array([[1], [3]])).metric
        5.0
        """
        data = minibatch_source, minibatch_size, streams, model_inputs_to_streams
        return late.train.fitting.test(self, *data, callbacks, distributed)

    def on_epoch_start(self) -> None:
        """Reset every `epoch_accumulator` that the outputs depend on."""
        Accumulators(self.outputs).reset()

    def print_node_timing(self, file: Any = None) -> None:
        """Print each node's mean time since `debugging.set_node_timing` or the last print, by default to stderr."""
        late.debugging.profiler.print_node_timing(self, file)

    def save(
        self,
        filename: Any,
        format: ModelFormat = ModelFormat.CNTKv2,
        use_external_files_to_store_parameters: bool = False,
    ) -> None:
        """Write the graph and its parameters to a file, which is replaced in one step. See `load_model`."""
        late._formats.models.save(self, filename, format, use_external_files_to_store_parameters)

    @staticmethod
    def load(model: Any, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
        """The same as `load_model`."""
        resolve_device(device)
        return late._formats.models.load(model, format)

    def restore(self, filename: Any) -> None:
        """Take parameters, constants and random generators from a saved model of the same structure."""
        late._formats.models.copy_state(Function.load(filename), self)

    def serialize(self) -> Any:
        """For a call of a user function: its class, module, `op_name` and `state`, as a model file holds them."""
        return late._graph.user_function.serialized(self._call)

    @staticmethod
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Any]) -> None:
        """Have ``callback(inputs, name, state)`` rebuild user functions with this `op_name` when a model is loaded."""
        late._graph.user_function.FACTORIES[op_name] = callback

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
        if device is not None:
            return on_device(device, self.eval, arguments, outputs, None, as_numpy)
        is_plain = outputs is None and as_numpy
        if is_plain and self._shortcuts is not None:
            directly, in_general = self._shortcuts
            results = directly(arguments)
            return results[0] if results else in_general(arguments)
        values = self.forward(arguments, outputs, None, None, as_numpy)[1]
        if len(values) > 1:
            return values
        [(output, value)] = values.items()
        if is_plain:
            self._shortcuts = self._plans().shortcuts(output)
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
        if device is not None:
            return on_device(device, self.forward, arguments, outputs, keep_for_backward, None, as_numpy)
        outputs = self.outputs if outputs is None else variables_in(outputs)
        state, values = self._plans().forward(arguments, outputs, variables_in(keep_for_backward), as_numpy)
        return state, ByVariable(values)

    def backward(
        self, state: BackPropState, root_gradients: Any, variables: Any, as_numpy: bool = True
    ) -> dict[Variable, Any]:
        """The gradients of `variables`, given those of the outputs that `forward` kept.

        >>> w = C.parameter(2, init=3)
        >>> square = w * w
        >>> state, _ = square.forward({}, keep_for_backward=square.outputs)
        >>> square.backward(state, {square.output: [1, 10]}, [w])[w].tolist()
        [6.0, 60.0]
        """
        given = root_gradients if isinstance(root_gradients, Mapping) else {self.output: root_gradients}
        seeds = {as_variable(root): seed for root, seed in given.items()}
        return ByVariable(backward(state, seeds, variables_in(variables), as_numpy))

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
        if device is not None:
            return on_device(device, self.grad, at, wrt, outputs, None, as_numpy, grad_root)
        wanted = variables_in([x for x in self.arguments if x.needs_gradient] if wrt is None else wrt)
        if not wanted or not all(variable.needs_gradient for variable in wanted):
            raise ValueError(f"grad is for parameters and inputs with needs_gradient=True; got {list(wanted)}")
        root = self.output if grad_root is None else as_variable(grad_root)
        outputs = variables_in(outputs)
        found = self._plans().grad(at, root, wanted, outputs, as_numpy)
        gradients = _bare_or_by_variable(wanted, found)
        return (gradients, _bare_or_by_variable(outputs, found[len(wanted) :])) if outputs else gradients


def _bare_or_by_variable(variables: Sequence[Variable], values: Sequence[Any]) -> Any:
    return values[0] if len(variables) == 1 else ByVariable(zip(variables, values, strict=False))


def as_variable(operand: Any, dtype: Any = None) -> Variable:
    """A variable itself, a function's only output, or a constant of the given type for numbers and arrays."""
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, Function):
        return operand.output
    if isinstance(operand, dict) and declared_type(operand):
        raise ValueError(f"{operand} is a type, not a variable; input_variable(**{operand}) makes one")
    return Constant(operand, dtype=dtype)


def variables_in(items: Any) -> tuple[Variable, ...]:
    """The distinct variables of a variable, a function, a collection of those, or None."""
    found: dict[Variable, None] = {}
    for item in [items] if isinstance(items, Operators) else () if items is None else items:
        if isinstance(item, Variable):
            found[item] = None
        elif isinstance(item, Function):
            found.update(dict.fromkeys(item.outputs))
        else:
            raise TypeError(f"expected variables or functions, got {item!r}")
    return tuple(found)


def _variable_map(substitutions: Mapping[Any, Any]) -> dict[Variable, Variable]:
    replaced: dict[Variable, Variable] = {}
    for key, value in substitutions.items():
        if isinstance(key, Function) and isinstance(value, Function) and len(key.outputs) == len(value.outputs):
            replaced.update(zip(key.outputs, value.outputs, strict=True))
        else:
            replaced[as_variable(key)] = as_variable(value, as_variable(key).dtype)
    return replaced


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


def as_composite(root_function: Any, name: str = "") -> Function:
    """The whole graph under a function, such as one that `find_by_name` gave.

    >>> x = C.input_variable(1)
    >>> C.as_composite(C.relu(C.negate(x, name="inner")).find_by_name("inner")).eval([[2]]).tolist()
    [[-2.0]]
    """
    if not isinstance(root_function, Function):
        return combine(root_function, name=name)
    if name and name != root_function.name:
        return combine(root_function, name=name)
    return Function.of_call(root_function._call, signature=root_function._signature)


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
    composite = as_composite(composite)
    if wrong := [x for x in (*composite.arguments, *mapping) if x not in mapping or not x.is_placeholder]:
        raise ValueError(f"block {block_op_name}: {wrong[0]!r} must be a placeholder that is paired with a variable")
    return _block_of(composite, mapping, block_op_name, block_instance_name)


def _block_of(composite: Function, mapping: dict[Variable, Variable], op_name: str, name: str) -> Function:
    """Arguments that the mapping lacks, which a definition took from its surroundings, become further operands."""
    mapping = {**mapping, **{x: x for x in composite.arguments if x not in mapping}}
    # The block gets a body of its own, since its types will follow the operands.
    inner = {placeholder: Placeholder(name=placeholder.name) for placeholder in mapping}
    body = Body(op_name, clone_graph(composite._call, CloneMethod.share, inner)[0], tuple(inner.values()))
    call = Call(BLOCK, list(mapping.values()), {}, name, body)
    within = {call, *calls_under(body.root, into_blocks=True)}
    settle_types(flow_of(call.outputs, within), within)
    return Function.of_call(call)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """As the `Function` decorator, but the result is a block."""
    return lambda definition: Function(definition, True, op_name, name)
