"""From a graph to the dictionary of a model file."""

from typing import Any, NamedTuple

from cntkpy._formats.v2 import fields
from cntkpy._formats.v2.forms import AS_OPERANDS, FORMS, MARK
from cntkpy._formats.v2.operations import LAYOUTS, NUMBERS, Layout
from cntkpy._formats.v2.records import (
    BLOCK_ARGUMENTS,
    BLOCK_BODY,
    BLOCK_NAME,
    BLOCK_PLACEHOLDERS,
    CUSTOM,
    EXTENSION_VERSION,
    KINDS,
    MULTIPLIER,
    SIGNATURE,
    VERSIONS,
)
from cntkpy._graph.calls import Body, Call, Output
from cntkpy._graph.function import Function
from cntkpy._graph.generators import current_attributes
from cntkpy._graph.user_function import USER_FUNCTION, serialized
from cntkpy._graph.variables import Constant, Placeholder, StoredVariable, Variable
from cntkpy._graph.walk import REVERSED, leaves_under
from cntkpy.ops.sequence.expansions import EXPANSIONS, expansion

Record = dict[str, Any]


class Stored(NamedTuple):
    """A call as CNTK has it."""

    operands: list[Variable]
    attributes: Record
    body: Body | None = None


def _record(type: str, uid: str, name: str, **entries: Any) -> Record:
    return {"version": VERSIONS[type], "type": type, "uid": uid, **({"name": name} if name else {}), **entries}


def stored_attributes(layout: Layout, call: Call) -> Record:
    attributes = current_attributes(call)
    return fields.written(layout.fields, attributes | layout.outgoing(attributes, call))


def stored_call(call: Call) -> Stored:
    name, operands = call.operation.name, call.operands
    if call.body:
        return Stored(operands, fields.storable({k: v for k, v in call.attributes.items() if v is not None}), call.body)
    if call.operation is USER_FUNCTION:
        return Stored(operands, {})
    if (form := FORMS.get(name)) and form.applies(call):
        inner = tuple(Placeholder(operand._type, operand.name) for operand in operands)
        root = expansion(call, inner) if name in EXPANSIONS else form.expand(*inner, **call.attributes)
        body = Body(name, root._call, inner)
        return Stored(operands, stored_attributes(form.layout, call) | {MARK: True}, body)
    if name not in NUMBERS:
        raise ValueError(f"a model file cannot hold the operation {name}")
    further = [Constant(call.attributes[key], dtype=call.types[0].dtype) for key in AS_OPERANDS.get(name, (0, ()))[1]]
    operands = operands[::-1] if name in REVERSED else [*operands, *further]
    return Stored(operands, stored_attributes(LAYOUTS.get(name, Layout()), call))


class _Writer:
    def __init__(self) -> None:
        self.inputs: dict[str, Record] = {}
        self.functions: dict[Call, Record] = {}
        self._uids: dict[Call | Variable, str] = {}
        self._taken: set[str] = set()

    def uid(self, item: Call | Variable) -> str:
        """Loaded models keep their uids, so a graph may have one twice."""
        if isinstance(item, Output):
            return f"{self.uid(item.call)}_Output_{item.index}"
        if item not in self._uids:
            uid = item.uid
            while uid in self._taken:
                uid += f"_{len(self._uids)}"
            self._uids[item] = uid
            self._taken.add(uid)
        return self._uids[item]

    def reference(self, variable: Variable) -> str:
        """An output that has not been written yet, because it comes round a loop, is listed as a placeholder."""
        uid = self.uid(variable)
        if uid not in self.inputs and variable.call not in self.functions:
            record = self.inputs[uid] = _record(
                "Variable",
                uid,
                variable.name,
                kind=KINDS.index("Placeholder" if variable.is_output else variable.kind),
                data_type=int(fields.DTYPE.write(variable.dtype)),
                shape=fields.SHAPE.write(variable.shape),
                dynamic_axis=fields.DYNAMIC_AXES.write(variable.dynamic_axes),
                is_sparse=variable.is_sparse,
                needs_gradient=variable.needs_gradient,
            )
            if isinstance(variable, StoredVariable):
                record["value"] = variable.storage.array
            if (multiplier := getattr(variable, "learning_rate_multiplier", 1)) != 1:
                record[MULTIPLIER] = float(multiplier)
        return uid

    def composite(self, root: Call) -> Record:
        return _record("CompositeFunction", f"CompositeFunction{self.uid(root)}", root.name, root=self.uid(root))

    def _block(self, body: Body, operands: list[Variable]) -> Record:
        leaves = leaves_under(body.root, stored_order=True)
        # CNTK refuses an argument that the body does not use.
        used = set(leaves)
        pairs = [pair for pair in zip(body.placeholders, operands, strict=True) if pair[0] in used]
        arguments = [self.reference(operand) for _, operand in pairs]
        return {
            "inputs": [self.reference(leaf) for leaf in leaves if isinstance(leaf, StoredVariable)] + arguments,
            BLOCK_NAME: body.op_name,
            BLOCK_BODY: self.composite(body.root),
            BLOCK_PLACEHOLDERS: [self.reference(placeholder) for placeholder, _ in pairs],
            BLOCK_ARGUMENTS: arguments,
        }

    def _function(self, call: Call, stored: Stored) -> Record:
        uid = self.uid(call)
        if stored.body:
            entries = self._block(stored.body, stored.operands)
        else:
            entries = {"inputs": [self.reference(operand) for operand in stored.operands]}
        if call.operation is USER_FUNCTION:
            state = fields.storable(serialized(call))
            return _record("UserDefinedFunction", uid, call.name, **entries, native=False, user_defined_state=state)
        attributes = stored.attributes | (
            {CUSTOM: fields.storable(call.custom_attributes)} if call.custom_attributes else {}
        )
        number = NUMBERS["Block" if stored.body else call.operation.name]
        return _record("PrimitiveFunction", uid, call.name, op=number, attributes=attributes, **entries)

    def add(self, root: Call) -> None:
        """Each function after its operands and its body, as far as loops allow."""
        opened: dict[Call, Stored] = {}
        pending = [(root, False)]
        while pending:
            call, is_ready = pending.pop()
            if is_ready:
                self.functions[call] = self._function(call, opened[call])
            elif call not in opened:
                stored = opened[call] = stored_call(call)
                below = [operand.call for operand in stored.operands] + [stored.body.root if stored.body else None]
                pending += [(call, True), *((other, False) for other in reversed(below) if other)]


def to_dictionary(function: Function) -> Record:
    """It shares the arrays of the parameters."""
    writer = _Writer()
    writer.add(function._call)
    model = writer.composite(function._call) | {"cntkpy_version": EXTENSION_VERSION}
    if function._signature is not None:
        model[SIGNATURE] = [writer.reference(variable) for variable in function._signature]
    return model | {"inputs": list(writer.inputs.values()), "primitive_functions": list(writer.functions.values())}
