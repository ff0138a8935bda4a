"""Every public function and class has a docstring, and so has each of their methods and properties."""

import inspect
from functools import cached_property

import cntkpy as C

PATHS = "io.transforms layers.models layers.typing logging.graph ops.functions ops.sequence train.distributed"
SUBMODULES = [f"cntkpy.{path}" for path in PATHS.split()]


def public(namespace):
    return {name: value for name, value in vars(namespace).items() if not name.startswith("_")}


def reachable():
    """What `C.` leads to, by the modules that packages offer. Submodules that hold their parts are left out."""
    modules, found = [C], {}
    for module in modules:
        offered = getattr(module, "__all__", None)
        for name, value in public(module).items():
            if inspect.ismodule(value):
                if value.__name__ in (f"cntkpy.{name}", *SUBMODULES) and value not in modules and name != "cli":
                    modules.append(value)
            elif (
                callable(value)
                and getattr(value, "__module__", "").startswith("cntkpy")
                and (offered is None or name in offered)
            ):
                found.setdefault(id(value), (f"{module.__name__}.{name}", value))
    return dict([*found.values(), *((module.__name__, module) for module in modules)])


def members(cls):
    kinds = property | cached_property | classmethod | staticmethod
    return {
        name: base
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("cntkpy")
        for name, value in public(base).items()
        if inspect.isroutine(value) or isinstance(value, kinds)
    }


def test_public_names_have_docstrings():
    names = reachable()
    assert {"cntkpy.Trainer", "cntkpy.io.transforms.crop", "cntkpy.ops.sequence.last"} <= names.keys()
    missing = {name for name, value in names.items() if not value.__doc__}
    for cls in filter(inspect.isclass, names.values()):
        # An override may share the docstring of what it overrides.
        missing |= {
            f"{base.__module__}.{base.__name__}.{name}"
            for name, base in members(cls).items()
            if not any(getattr(public(each).get(name), "__doc__", None) for each in cls.__mro__ if name in vars(each))
        }
    assert not missing, "\n".join(sorted(missing))
