"""A PyTorch checkpoint, addressed as its modules are nested."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from foveal.core.dtypes import Array
from foveal.core.errors import ModelError


@dataclass(frozen=True)
class Weights:
    """The arrays of a checkpoint under one module's name.

    `(weights / "layer1" / 0)["bias"]` is the checkpoint's `layer1.0.bias`.
    """

    arrays: Mapping[str, Array]
    prefix: str = ""

    @staticmethod
    def read(path: Path) -> Weights:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            arrays = load_file(path)
        except (OSError, SafetensorError) as error:
            raise _unreadable(path, error) from None
        for array in arrays.values():
            array.flags.writeable = False  # The graph copies whatever might change.
        return Weights(arrays)

    @staticmethod
    def digest(path: Path) -> str:
        try:
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise _unreadable(path, error) from None

    def __truediv__(self, module: str | int) -> Weights:
        return Weights(self.arrays, f"{self.prefix}{module}.")

    def __getitem__(self, parameter: str) -> Array:
        return self.arrays[self.prefix + parameter]


def _unreadable(path: Path, error: Exception) -> ModelError:
    return ModelError(f"cannot read {path.resolve()} ({error}); delete it to download it again")
