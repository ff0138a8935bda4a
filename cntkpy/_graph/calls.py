"""Operations, and the calls of them that make up a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

from cntkpy._graph import late
from cntkpy._graph.collection import MAKERS_OF_CYCLES, collect_if_grown
from cntkpy._graph.preparation import Preparation
from cntkpy._graph.variables import Variable, VariableType, new_uid

Shape = tuple[int, ...]
OPERATIONS: dict[str, Operation] = {}


@dataclass(frozen=True, eq=False)
class Operation:
    """An operation of the user's graph, under the name that CNTK gives it.

    Attributes:
        lower: ``lower(*operands, **attributes)`` gives the IR node of the result (a tuple of them if
            `output_count` is not 1), or raises ValueError.
        complete_shapes: ``complete_shapes(*shapes, **attributes)`` gives the operands' shapes with those inferred
            and free sizes filled in that the others determine.
        guess_shape: ``guess_shape(*types, **attributes)`` gives the result's likely shape, or None, while some
            operand's is unknown because it comes round a recurrence.
        mixes_types: Constants are not converted to the type of the other operands.
        takes_context: `lower` gets a `Context` before the operands.
        prepares: `lower` derives an axis, measures a size or has values computed by the context's `preparation`.
            Such calls, with all that they depend on, are lowered before the rest. It may be a function of the call.
        names_axis: The result is on a new sequence axis, named by the attribute `axis` or else after an operand's uid.
        axes_from: The operand whose dynamic axes the result has, if the others may have different ones.
        writes: The operands whose storage a run may change.
        output_count: A number, or a function of the attributes.
        result_types: ``result_types(call, types, variables)`` gives the results' types, in place of a trial lowering.
        trial_unit: ``trial_unit(**attributes)`` gives a number of which open sizes must be a multiple for `lower`
            to succeed on stand-ins.
        remembers_types: Though it takes a context, its result's type follows from its attributes and operands' types.
    """

    name: str
    lower: Callable[..., Any]
    complete_shapes: Callable[..., Sequence[Shape]] | None = None
    guess_shape: Callable[..., Shape | None] | None = None
    mixes_types: bool = False
    takes_context: bool = False
    output_count: int | Callable[..., int] = 1
    prepares: bool | Callable[[Call], bool] = False
    names_axis: bool = False
    axes_from: int | None = None
    writes: range = range(0)
    result_types: Callable[..., list[VariableType]] | None = None
    trial_unit: Callable[..., int] | None = None
    remembers_types: bool = False

    def __post_init__(self) -> None:
        assert self.name not in OPERATIONS
        OPERATIONS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _operation_named, (self.name,)


def _operation_named(name: str) -> Operation:
    return OPERATIONS[name]


def _structural(*operands: Any, **attributes: Any) -> Any:
    raise AssertionError("walks see through blocks and combinations")


BLOCK = Operation("Block", _structural)
COMBINE = Operation("Combine", _structural)


class Context(NamedTuple):
    """For operations that keep state, or that differ between training and evaluation.

    Such an operation is also lowered on stand-ins, to find its type; those effects are dropped.
    """

    call: Call
    is_training: bool
    effects: list[Any]  # IR effects that each run is to perform; append to it
    preparation: Preparation
    is_trial: bool = False  # the operands are stand-ins
    flow: Any = None  # the `Flow` being lowered; None for stand-ins


class Body(NamedTuple):
    """The graph inside a block. It belongs to one call, whose operands its placeholders stand for."""

    op_name: str
    root: Call
    placeholders: tuple[Variable, ...]


class Output(Variable):
    """The result of a call, which holds its type and name."""

    kind = "Output"
    call: Call

    def __init__(self, call: Call, index: int) -> None:
        self.call, self.index = call, index

    @property
    def _type(self) -> VariableType:
        return self.call.types[self.index]

    @_type.setter
    def _type(self, type: VariableType) -> None:
        self.call.types[self.index] = type

    @property
    def name(self) -> str:
        call = self.call
        if call.body and call.types[1:]:
            return call.body.root.outputs[self.index].name
        return (call.output_names and call.output_names[self.index]) or call.name

    @name.setter
    def name(self, name: str) -> None:
        self.call.name = name

    @property
    def uid(self) -> str:  # type: ignore[override]
        return f"{self.call.uid}_Output_{self.index}"

    def __reduce__(self) -> tuple[Any, ...]:
        pickling = late._graph.pickling
        return pickling.reduced(self.call, pickling.output_of, self.index)


class Call:
    """An operation applied to operands."""

    output_names: tuple[str, ...] = ()  # if they are not the call's

    def __init__(
        self,
        operation: Operation,
        operands: Sequence[Variable],
        attributes: dict[str, Any],
        name: str,
        body: Body | None = None,
        output_count: int | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"{operation.name}: a name must be a string, not {name!r}")
        self.operation, self.operands, self.attributes, self.body = operation, list(operands), attributes, body
        self.name = name
        self._identify()
        count = 0 if operation is COMBINE else len(body.root.outputs) if body else operation.output_count
        count = count if output_count is None else output_count
        self.types = [VariableType()] * (count if isinstance(count, int) else count(**attributes))
        self.custom_attributes: dict[str, Any] = {}
        self.state: dict[str, Any] = {}  # what the operation keeps from run to run; a clone starts without it
        # Held weakly, so that a graph without a recurrence is freed, weights and all, as soon as it is dropped.
        self._outputs: list[ref[Output] | None] = [None] * len(self.types)

    def _identify(self) -> None:
        self.uid = new_uid(self.operation.name)
        if self.operation.name in MAKERS_OF_CYCLES:
            collect_if_grown()

    def copy(self) -> Call:
        """A call like this one, with its types yet to be found."""
        copy = Call(self.operation, self.operands, dict(self.attributes), self.name, self.body, len(self.types))
        copy.output_names, copy.custom_attributes = self.output_names, dict(self.custom_attributes)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Without the links to other calls, which `pickling` restores."""
        return {**vars(self), "operands": [], "body": None, "_outputs": [None] * len(self.types)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._identify()
        self.keep_axis()

    def keep_axis(self) -> None:
        """Have a sequence axis that the call makes keep its name, though the operands' uids change."""
        if self.operation.names_axis and len(axes := self.types[0].dynamic_axes) > 1:
            self.attributes["axis"] = axes[1].name

    @property
    def prepares(self) -> bool:
        prepares = self.operation.prepares
        return prepares(self) if callable(prepares) else prepares

    @property
    def op_name(self) -> str:
        """That of a block or a user function, or else the operation's."""
        owner = self.body or self.attributes.get("definition")
        return owner.op_name if owner else self.operation.name

    @property
    def outputs(self) -> tuple[Variable, ...]:
        if self.operation is COMBINE:
            return tuple(self.operands)
        outputs = [(held and held()) or Output(self, index) for index, held in enumerate(self._outputs)]
        self._outputs = [ref(output) for output in outputs]
        return tuple(outputs)
