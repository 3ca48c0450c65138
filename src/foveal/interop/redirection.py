"""`install`: makes the engines' own names import the drop-ins, here and in child processes.

Every Python that `foveal exec` starts runs this before its app, so it imports next to nothing.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING

from foveal.interop import versions

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

_DROP_INS = {
    "onnxruntime": ("foveal.interop.onnxruntime", versions.ONNX_RUNTIME),
    "ai_edge_litert": ("foveal.interop.litert", versions.LITERT),
    "tflite_runtime": ("foveal.interop.tflite_runtime", versions.TFLITE_RUNTIME),
}
"""For each engine's package, the drop-in and the version that it states."""

_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")  # noqa: PTH118, PTH120


def install() -> None:
    """From here on, `import onnxruntime`, `ai_edge_litert` and `tflite_runtime` give the drop-ins.

    So they do in the Python processes that this one starts. A second call changes nothing.
    """
    pass_to_children()
    if _Finder in sys.meta_path:
        return
    _forget_engines()
    sys.meta_path.insert(0, _Finder)


def pass_to_children() -> None:
    """Makes any Python that inherits this process's environment call `install` as it starts."""
    path = os.environ.get("PYTHONPATH")
    others = [each for each in path.split(os.pathsep) if each != _STARTUP_FOLDER] if path else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others])


def _forget_engines() -> None:
    """Removes the real engines from `sys.modules`, and warns of any that was imported."""
    for package, (drop_in, _) in _DROP_INS.items():
        if (imported := sys.modules.get(package)) and imported.__name__ != drop_in:
            message = f"{package} is imported already, and the code that imported it will keep it"
            warnings.warn(f"{message}; call foveal.interop.install() earlier", stacklevel=3)
    for name in list(sys.modules):
        if name.partition(".")[0] in _DROP_INS:
            del sys.modules[name]


class _Finder:
    """Finds a drop-in's modules, and its distribution, under the engine's name."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, dot, rest = name.partition(".")
        if package not in _DROP_INS:
            return None
        if not (found := importlib.util.find_spec(_DROP_INS[package][0] + dot + rest)):
            return None
        spec = ModuleSpec(name, _Alias(found.name), origin=found.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = found.submodule_search_locations
        return spec

    @staticmethod
    def find_distributions(
        context: DistributionFinder.Context | None = None,
    ) -> Iterator[Distribution]:
        """The drop-ins' distributions that answer to a search.

        Only a search of `sys.path` finds them, so that pip sees what is really in a folder.
        """
        from foveal.interop.distributions import StatedDistribution

        if context is None or context.path == sys.path:
            for package, (_, version) in _DROP_INS.items():
                distribution = StatedDistribution(package, version)
                if distribution.answers_to(context.name if context else None):
                    yield distribution


class _Alias:
    """A loader that gives an existing module, so that its classes are the same by either name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for the default empty module, which serves until `exec_module` replaces it."""

    def exec_module(self, placeholder: ModuleType) -> None:
        alias = placeholder.__name__
        sys.modules[alias] = module = importlib.import_module(self._name)
        vars(placeholder).update(vars(module))  # Another thread may hold it already.
        if alias in _DROP_INS and (engine := PathFinder.find_spec(alias)):
            # An installed engine still supplies its tools, such as `onnxruntime.quantization`.
            module.__path__.extend(engine.submodule_search_locations or ())
