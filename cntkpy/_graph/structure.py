"""The part of `Function` that tells what a graph is made of."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cntkpy._graph import late
from cntkpy._graph.calls import Body, Call
from cntkpy._graph.generators import set_attribute
from cntkpy._graph.operators import Operators
from cntkpy._graph.signatures import DeclaredType
from cntkpy._graph.variables import Constant, Parameter, StoredVariable, Variable
from cntkpy._graph.walk import leaves_under

if TYPE_CHECKING:
    from cntkpy._graph.function import Function

_VARIABLE_PROPERTIES = frozenset(name for name in dir(Variable) if not name.startswith("_")) - {"call", "kind"}


class Structure(Operators):
    """A composite function is the whole graph under a call; a primitive one is that call alone."""

    _call: Call
    _is_composite = True
    _signature: tuple[Variable, ...] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and (self._call, self._is_composite) == (other._call, other._is_composite)

    def __hash__(self) -> int:
        return hash(self._call)

    def __repr__(self) -> str:
        kind = f"Composite({self.root_function.op_name})" if self._is_composite else self.op_name
        return f"{kind}: {', '.join(map(repr, self.arguments))} -> {', '.join(map(repr, self.outputs))}"

    def __str__(self) -> str:
        def labelled(name: str, text: object) -> str:
            return f"{name}: {text}" if name else str(text)

        is_one_call = not self._is_composite or all(x.call is None for x in self._call.operands)
        kind = self.root_function.op_name if is_one_call else "Composite"
        arguments = ", ".join(labelled(x.name, x.type) for x in self.signature)
        results = ", ".join(str(x.type) for x in self.outputs)
        return labelled(self.name, f"{kind}({arguments}) -> {f'Tuple[{results}]' if self.outputs[1:] else results}")

    def as_string(self) -> str:
        """The same as `repr`."""
        return repr(self)

    def __getattr__(self, name: str) -> Any:
        """A property of the only output, or else whatever has this name in the graph or in the root's block."""
        if name in _VARIABLE_PROPERTIES:
            if len(outputs := self.outputs) != 1:
                raise AttributeError(f"the function has {len(outputs)} outputs; ask one of `outputs` for its {name}")
            return getattr(outputs[0], name)
        if not name.startswith("_"):
            found = (self.block_root.find_by_name(name) if self._call.body else None) or self.find_by_name(name)
            if found is not None:
                return found
        raise AttributeError(f"nothing in this function is named {name!r}")

    def __getitem__(self, key: Any) -> Any:
        """A slice of the only output, or one of several outputs."""
        return self.outputs[key] if self.outputs[1:] else super().__getitem__(key)

    @property
    def name(self) -> str:
        """The name that its last node was given, or ""."""
        return self._call.name

    @name.setter
    def name(self, name: str) -> None:
        self._call.name = name

    @property
    def uid(self) -> str:
        """An identifier that is unique in its graph, as names need not be."""
        return "CompositeFunction" * self._is_composite + self._call.uid

    @property
    def op_name(self) -> str:
        """The operation of a primitive function, such as "Times"; see `root_function`."""
        return "CompositeFunctionOpName" if self._is_composite else self._call.op_name

    @property
    def attributes(self) -> dict[str, Any]:
        """The settings of a primitive function, under CNTK's names.

        >>> C.sequence.past_value(C.sequence.input_variable(1), time_step=2).root_function.attributes
        {'offset': 2}
        """
        return {} if self._is_composite else late._formats.models.public_attributes(self._call)

    def set_attribute(self, name: str, value: Any) -> None:
        """Change the "dropoutRate" or the "rngSeed" of the last operation, or of the last one in its block."""
        call = self._call
        while call.body:
            call = call.body.root
        set_attribute(call, name, value)

    @property
    def custom_attributes(self) -> dict[str, Any]:
        """The user's own notes on the last call. They are cloned and saved with it."""
        return self._call.custom_attributes

    @custom_attributes.setter
    def custom_attributes(self, values: dict[str, Any] | None) -> None:
        if not isinstance(values, dict | None):
            raise TypeError(f"custom attributes must be a dictionary, not {values!r}")
        self._call.custom_attributes = dict(values or {})

    @property
    def is_composite(self) -> bool:
        """Whether it stands for its whole graph rather than for its last node."""
        return self._is_composite

    @property
    def is_primitive(self) -> bool:
        """Whether it stands for one node, as `root_function` does."""
        return not self._is_composite

    @property
    def is_block(self) -> bool:
        """Whether it is one node that wraps a graph, as a layer is."""
        return self.is_primitive and self._call.body is not None

    @property
    def root_function(self) -> "Function":
        """The last call alone: its `inputs` are its operands."""
        return late.Function.of_call(self._call, is_composite=False)

    def _body(self) -> Body:
        if self._call.body is None:
            raise RuntimeError(f"{self!r} is not a block")
        return self._call.body

    @property
    def block_root(self) -> "Function":
        """The last call inside a block. `as_composite` gives the block's whole graph."""
        return late.Function.of_call(self._body().root, is_composite=False)

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, with the variable that it stands for."""
        return list(zip(self._body().placeholders, self._call.operands, strict=True))

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that it computes."""
        return self._call.outputs

    @property
    def output(self) -> Variable:
        """Its one output. RuntimeError if it has several."""
        outputs = self._call.outputs
        if len(outputs) != 1:
            raise RuntimeError(f"the function has {len(outputs)} outputs; choose one of `outputs`")
        return outputs[0]

    @property
    def type(self) -> DeclaredType:
        """The type of its one output."""
        return self.output.type

    def _inputs(self, stored_order: bool = False) -> list[Variable]:
        call = self._call
        if self._is_composite:
            return leaves_under(call, stored_order)
        inner = leaves_under(call.body.root, stored_order=True) if call.body else []
        return [leaf for leaf in inner if isinstance(leaf, StoredVariable)] + call.operands

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """A primitive's operands, or all the leaves of a composite: arguments, parameters and constants."""
        return tuple(self._inputs())

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that are neither parameters nor constants."""
        found = dict.fromkeys(x for x in self._inputs() if not isinstance(x, StoredVariable))
        return tuple({**{x: None for x in self._signature or () if x in found}, **found})

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The arguments that a call of this function gives, in order."""
        return self.arguments if self._signature is None else self._signature

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that the outputs depend on, as a learner takes them."""
        return tuple(x for x in self._inputs(stored_order=True) if isinstance(x, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The constants that the outputs depend on."""
        return tuple(x for x in self._inputs(stored_order=True) if isinstance(x, Constant))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The arguments that have yet to be replaced."""
        return tuple(x for x in self.arguments if x.is_placeholder)

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        """The functions and leaves with this name. `depth` is as for `logging.depth_first_search`."""
        return depth_first_search(self, lambda item: item.name == name, depth)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """As `find_all_with_name`, but the one match or None.

        >>> C.relu(C.tanh(C.input_variable(2), name="hidden")).find_by_name("hidden").op_name
        'Tanh'
        """
        if not isinstance(name, str):
            raise ValueError(f"a name must be a string, not {name!r}")
        found = self.find_all_with_name(name, depth)
        if len(found) > 1:
            raise ValueError(f"{len(found)} functions or variables are named {name!r}; use find_all_with_name")
        return found[0] if found else None


def depth_first_search(root: Any, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The primitive functions and the leaves under `root`, itself first, for which `visitor` is true.

    On each way down from the root, the first `depth` blocks are searched inside too; all of them if it is -1.

    >>> f = C.relu(C.input_variable(2, name="x") * C.parameter(2, name="w"), name="y")
    >>> [item.name for item in C.logging.depth_first_search(f, lambda item: item.name)]
    ['y', 'x', 'w']
    """
    pending = deque([(root._call if isinstance(root, Structure) else root.call or root, depth)])
    seen, found, view = set(), [], late.Function.of_call
    while pending:
        key, levels = pending.popleft()
        if key in seen:
            continue
        seen.add(key)
        item = view(key, is_composite=False) if isinstance(key, Call) else key
        if visitor(item):
            found.append(item)
        if item is key:
            continue
        if key.body and levels:
            seen.update(key.body.placeholders)
            pending.extend((below, levels - 1) for below in [*(x.call or x for x in key.operands), key.body.root])
        else:
            pending.extendleft((x.call or x, levels) for x in reversed(item.inputs))
    return found
