"""Makes cntkpy answer to the name `cntk`."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any


def _own_name(name: str) -> str | None:
    if name == "_cntk_py":
        return "cntkpy.cntk_py"
    return "cntkpy" + name[4:] if name.partition(".")[0] == "cntk" else None


def _alias_loaded_modules() -> None:
    # Left to the import system, `import cntk.default_options` would put the module in the place of the function.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "cntkpy":
            sys.modules["cntk" + name[6:]] = module


class _Importer:
    """Finds the modules that are first imported after the alias was made."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        own = _own_name(name)
        try:
            return ModuleSpec(name, self) if own and find_spec(own) else None  # type: ignore[arg-type]
        except ModuleNotFoundError:
            return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(_own_name(module.__name__)))
        _alias_loaded_modules()


_IMPORTER = _Importer()


def alias_cntk() -> None:
    """From here on, `import cntk` gives cntkpy, and each `cntk.*` the very module of cntkpy with that name.

    >>> C.alias_cntk()
    >>> from cntk.layers import Dense
    >>> Dense is C.layers.Dense
    True
    """
    if sys.modules.get("cntk", sys.modules["cntkpy"]) is not sys.modules["cntkpy"]:
        raise RuntimeError("another module named cntk has been imported already; call alias_cntk() before that")
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
        sys.path.append(str(Path(__file__).with_name("_as_cntk")))
    _alias_loaded_modules()
