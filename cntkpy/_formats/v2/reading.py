"""From the dictionary of a model file to a graph."""

import inspect
from typing import Any

import numpy as np

from cntkpy._formats.dictionary import ModelFileError
from cntkpy._formats.v2 import fields
from cntkpy._formats.v2.assembly import Assembly, call_of, holding, reading
from cntkpy._formats.v2.fields import entry, expect
from cntkpy._formats.v2.forms import FORMS, MARK
from cntkpy._formats.v2.operations import NAMES
from cntkpy._formats.v2.recognition import recognised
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
from cntkpy._graph.axis import checked_dynamic_axes
from cntkpy._graph.calls import BLOCK, OPERATIONS, Body, Call
from cntkpy._graph.function import Function
from cntkpy._graph.inference import settle_types
from cntkpy._graph.user_function import deserialized
from cntkpy._graph.variables import Placeholder, Variable, VariableType
from cntkpy._graph.walk import calls_under, flow_of

Record = dict[str, Any]


def _checked(record: Any, *types: str) -> Record:
    if not isinstance(record, dict) or record.get("type") not in types:
        raise ModelFileError(f"it is damaged, or not a model: a {types[0]} is missing")
    if entry(record, "version", int) > VERSIONS[record["type"]]:
        raise ModelFileError(f"version {record['version']} of {record['type']} is newer than any that is known")
    return record


def _variable(record: Record) -> Variable:
    kind, name = KINDS[entry(record, "kind", int)], entry(record, "name", str, "")
    shape, dtype = fields.SHAPE.read(record["shape"]), fields.DTYPE.read(entry(record, "data_type", int))
    if kind in ("Parameter", "Constant"):
        value = expect(record["value"], np.ndarray).reshape(shape)
        return holding(value, dtype, None if kind == "Constant" else entry(record, MULTIPLIER, float, 1.0), name)
    axes = checked_dynamic_axes(fields.DYNAMIC_AXES.read(record["dynamic_axis"]))
    is_sparse, needs_gradient = entry(record, "is_sparse", bool), entry(record, "needs_gradient", bool)
    if kind == "Input":
        return Variable(shape, dtype, needs_gradient, is_sparse, axes, name)
    return Placeholder(VariableType(shape, dtype, axes, is_sparse, needs_gradient), name)


class _Reader(Assembly):
    def __init__(self, generators: Record) -> None:
        super().__init__()
        self.by_uid: dict[str, Call] = {}
        self._generators = generators
        self._settled = 0

    def listed(self, record: Record, key: str) -> list[Variable]:
        uids = entry(record, key, list)
        if missing := [uid for uid in uids if uid not in self.variables]:
            raise ValueError(f"there is no variable {missing[0]!r}")
        return [self.variables[uid] for uid in uids]

    def _block(self, record: Record, attributes: Record, name: str) -> Call:
        op_name, operands = entry(record, BLOCK_NAME, str), self.listed(record, BLOCK_ARGUMENTS)
        if attributes.pop(MARK, False):
            expand, layout, _ = FORMS[op_name]
            attributes = layout.incoming(fields.read(layout.fields, attributes))
            inspect.signature(expand).bind(*operands, **attributes)
            return Call(OPERATIONS[op_name], operands, attributes, name)
        inner = tuple(expect(variable, Placeholder) for variable in self.listed(record, BLOCK_PLACEHOLDERS))
        if not len(inner) == len(set(inner)) == len(operands):
            raise ValueError("its placeholders and its arguments do not pair up")
        body = Body(op_name, self.by_uid[entry(record, BLOCK_BODY, dict)["root"]], inner)
        if found := recognised(body, attributes):
            return Call(OPERATIONS[op_name], [operands[inner.index(x)] for x in found[0]], found[1], name)
        return Call(BLOCK, operands, fields.plain(attributes), name, body)

    def _primitive(self, record: Record, name: str) -> Call:
        number, attributes = entry(record, "op", int), entry(record, "attributes", dict)
        if number not in NAMES:
            raise ModelFileError(f"operation number {number} ({record['uid']}) is not supported")
        # Version 2 of the format kept these apart.
        generator = self._generators.get(record["uid"], {})
        attributes |= {key: generator[old] for key, old in _GENERATOR_KEYS if old in generator}
        custom = fields.plain(expect(attributes.pop(CUSTOM, {}), dict))
        if NAMES[number] == "Block":
            call = self._block(record, attributes, name)
        else:
            call = call_of(NAMES[number], self.listed(record, "inputs"), attributes, name)
        call.custom_attributes = custom
        return call

    def _user_function(self, record: Record, name: str) -> Call:
        with reading(f"user function {record['uid']}"):
            if entry(record, "native", bool, False):
                raise ModelFileError(f"the user function {name or record['uid']!r} is in C++, which is not supported")
            inputs, state = self.listed(record, "inputs"), fields.plain(entry(record, "user_defined_state", dict))
            for key, kind in {"op_name": str, "module": str, "class": str, "state": object}.items():
                entry(state, key, kind)
            # The user's code looks at the types of its inputs.
            fresh = {call for root in self.calls[self._settled :] for call in _with_body(root)}
            settle_types(flow_of([x for call in self.calls[self._settled :] for x in call.outputs], fresh), fresh)
            self._settled = len(self.calls)
        call = deserialized(inputs, name, state)._call
        # A factory may give a graph, whose calls can read what is still to come.
        pending = [call]
        for made in pending:
            below = {x.call for x in made.operands if x.call and x not in inputs}.difference(pending)
            pending += below
        self.calls += pending[1:]
        return call

    def add(self, record: Record) -> None:
        uid, name = entry(record, "uid", str), entry(record, "name", str, "")
        if record["type"] == "UserDefinedFunction":
            call = self._user_function(record, name)
        else:
            with reading(f"function {uid}"):
                call = self._primitive(record, name)
        call.uid, self.by_uid[uid] = uid, call
        self.calls.append(call)
        for index in range(len(call.types)):
            self.define(f"{uid}_Output_{index}", call.outputs[index])


_GENERATOR_KEYS = (("rngSeed", "rng_seed"), ("rngOffset", "rng_offset"))


def _with_body(call: Call) -> list[Call]:
    return [call, *calls_under(call.body.root, into_blocks=True)] if call.body else [call]


def from_dictionary(model: Record) -> Function:
    if "Learners" in model:
        raise ModelFileError("it is the second file of a checkpoint; the model is the one without .ckp")
    if entry(_checked(model, "CompositeFunction"), "cntkpy_version", int, 0) > EXTENSION_VERSION:
        raise ModelFileError("it was saved by a later release of cntkpy")
    reader = _Reader(entry(model, "state", dict, {}))
    for record in entry(model, "inputs", list):
        uid = entry(_checked(record, "Variable"), "uid", str)
        with reading(f"variable {uid}"):
            variable = _variable(record)
        variable.uid = uid
        reader.define(uid, variable)
    for record in entry(model, "primitive_functions", list):
        reader.add(_checked(record, "PrimitiveFunction", "UserDefinedFunction"))
    with reading("the graph"):
        root = reader.by_uid[entry(model, "root", str)]
        reader.finish(root)
        root.name = root.name or entry(model, "name", str, "")
        return Function.of_call(root, signature=reader.listed(model, SIGNATURE) if SIGNATURE in model else None)
