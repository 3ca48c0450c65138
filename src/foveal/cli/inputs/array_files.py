"""NumPy's files, as a model's inputs."""

from __future__ import annotations

import dataclasses
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from foveal.cli.inputs.codes import codes_for
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import require_within
from foveal.core.types import TensorSpec


def read_array(path: Path) -> Array:
    with _opened(path) as file:
        return _array_in(file)


def read_archive(path: Path, names: Sequence[str]) -> list[Array]:
    """The arrays of these names. Those that were saved without names are taken in order."""
    with _opened(path) as file, zipfile.ZipFile(file) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        unnamed = [f"arr_{number}" for number in range(len(names))]
        if not set(names) <= set(members):
            if list(members) != unnamed and not len(members) == len(names) == 1:
                raise InputError(f"it holds {list(members)}, and the inputs are {list(names)}")
            names = list(members)
        for name in names:
            require_within("tensor_bytes", members[name].file_size, f"the size of {name!r}")
        return [_array_in(archive.open(members[name])) for name in names]


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except Exception as error:  # NumPy's header parser and zipfile have no common type of error.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{str(path)!r} cannot be read as {path.suffix}: {cause}") from None


def _array_in(file: IO[bytes]) -> Array:
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array


def conformed(array: Array, spec: TensorSpec, *, quantize: bool) -> Array:
    """The array as an input takes it. A missing batch axis is added, but no value changes."""
    shape = array.shape if spec.admits(array.shape) else (1, *array.shape)
    if array.dtype.kind not in "biuf" or not spec.admits(shape):
        found = dataclasses.replace(spec, shape=array.shape, dtype=array.dtype)
        raise InputError(f"holds {found}, but input {spec.name!r} is {spec}")
    is_real = spec.dtype.kind == "f" or (quantize and spec.quantization is not None)
    if (array.dtype.kind == "f") != is_real:
        advice = "; -q quantizes real values" if spec.quantization and not quantize else ""
        wanted = "real values" if is_real else spec.dtype
        raise InputError(f"holds {array.dtype}, but input {spec.name!r} takes {wanted}{advice}")
    return converted(array.reshape(shape), spec, quantize=quantize)


def converted(values: Array, spec: TensorSpec, *, quantize: bool) -> Array:
    """The values in the input's type, which must hold them. With `quantize`, as its codes."""
    if quantize and spec.quantization:
        if np.isnan(values).any():
            raise InputError("holds NaN, which cannot be quantized")
        return codes_for(values, spec)
    with np.errstate(all="ignore"):
        cast = values.astype(spec.dtype)
    is_lost = np.isinf(cast) & np.isfinite(values) if spec.dtype.kind == "f" else cast != values
    if is_lost.any():
        advice = "; -q quantizes real values" if spec.quantization else ""
        raise InputError(
            f"holds {values[is_lost][0]:g}, but input {spec.name!r} takes {spec.dtype}{advice}"
        )
    return cast
