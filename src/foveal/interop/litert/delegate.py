"""The stand-in for Arm NN's delegate, whose options become Foveal's."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foveal.backends.records import TUNING_VARIABLE
from foveal.backends.registry import open_backend
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.interop.errors import BadValueError, ErrorTranslation
from foveal.interop.litert.errors import UnknownDelegateError
from foveal.runtime.api.model import Model
from foveal.runtime.api.tuning import LEVELS, tune
from foveal.runtime.options import OptionArguments, current_options

_WITHOUT_EFFECT = (
    "allow-expanded-dims",
    "enable-fast-math",
    "gpu-mlgo-tuning-file",
    "infer-output-shape",
    "logging-severity",
    "memory-import",
)
"""Options that steer Arm NN's own machinery, and are accepted with any value."""

_ONLY_OFF = (
    "debug-data",
    "enable-external-profiling",
    "enable-internal-profiling",
    "gpu-enable-profiling",
    "gpu-kernel-profiling-enabled",
    "reduce-fp32-to-bf16",
)
"""Options that Foveal lacks, and accepts only when they are switched off."""

_TUNING_LEVELS = {str(number): name for number, name in enumerate([None, *LEVELS])}
_SWITCHES = {"1": True, "true": True, "0": False, "false": False}


class Delegate:
    """Arm NN's delegate. The library is never opened, and need not exist."""

    def __init__(
        self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> None:
        if not any(name in Path(library).name.lower() for name in ("armnn", "foveal")):
            raise UnknownDelegateError(
                f"Foveal stands in for Arm NN's delegate, not for {str(library)!r}"
            )
        self.options: OptionArguments = {}
        self._tuning_level: str | None = None
        self._tuning_file: Path | None = None
        self._cached_network: Path | None = None
        self._saves_network = False
        for name, value in (options or {}).items():
            self._take(name, str(value))
        self._find_cached_network()
        with ErrorTranslation({InputError: BadValueError}):
            current_options().updated(**self.options)
        self._use_tuning_file()

    def _take(self, name: str, value: str) -> None:
        """Translates one of Arm NN's options."""
        match name, _SWITCHES.get(value.lower()):
            case "backends", _:
                self.options["backends"] = value
            case "number-of-threads", _ if value.isdecimal():
                self.options["threads"] = int(value) or None
            case "disable-tflite-runtime-fallback", bool(is_on):
                self.options["fallback"] = not is_on
            case "reduce-fp32-to-fp16", bool(is_on):
                self.options["precision"] = "float16" if is_on else "float32"
            case "gpu-tuning-level", _ if value in _TUNING_LEVELS:
                self._tuning_level = _TUNING_LEVELS[value]
            case "gpu-tuning-file", _:
                self._tuning_file = Path(value).absolute() if value else None
            case "cached-network-filepath", _:
                self._cached_network = Path(value).absolute() if value else None
            case "save-cached-network", bool(is_on):
                self._saves_network = is_on
            case _, False if name in _ONLY_OFF:
                pass
            case _ if name not in _WITHOUT_EFFECT:
                raise BadValueError(f"the delegate option {name}={value!r} is not implemented")

    def _find_cached_network(self) -> None:
        path = self._cached_network
        if self._saves_network:
            if not path:
                raise BadValueError("save-cached-network needs cached-network-filepath")
        elif path and path.is_file():
            self.options["programs"] = path
        elif path:
            warnings.warn(
                f"{str(path)!r} does not exist; save-cached-network makes it", stacklevel=4
            )

    def _use_tuning_file(self) -> None:
        """Makes the tuning file that of the whole process, as Arm NN does."""
        if not (path := self._tuning_file):
            return
        if not (self._tuning_level or path.is_file()):
            warnings.warn(f"{str(path)!r} does not exist; gpu-tuning-level makes it", stacklevel=4)
        if os.environ.get(TUNING_VARIABLE) != str(path):
            os.environ[TUNING_VARIABLE] = str(path)
            open_backend.cache_clear()  # A back end reads its tuning results as it is opened.

    def prepare(self, model: Model, inputs: Sequence[Array]) -> None:
        """Tunes the model for these inputs, and saves its programs, if the options ask for that."""
        if self._tuning_level:
            if any(backend == "opencl" for backend, _ in model.shares(*inputs)):
                tune(model, *inputs, level=self._tuning_level)
            else:
                warnings.warn("nothing is tuned, as nothing runs on GpuAcc", stacklevel=1)
        if self._saves_network and self._cached_network:
            model.save_programs(self._cached_network, *inputs)


def load_delegate(
    library: str | os.PathLike[str], options: Mapping[str, Any] | None = None
) -> Delegate:
    return Delegate(library, options)
