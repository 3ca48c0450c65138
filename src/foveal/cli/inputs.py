"""A model's inputs, read from files or made up."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import foveal as fv
from foveal.cli.flags import listed
from foveal.cli.image_input import FREE_SIDE, ImageInput
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.types import TensorSpec


def inputs_for(
    model: fv.Model, files: Sequence[Path] | None = None, shapes: Sequence[str] | None = None
) -> list[Array]:
    """An array for each input, in order. `files` and `shapes` are as the command line has them."""
    specs = with_shapes(model.inputs, shapes)
    if not files:
        return [generated(spec) for spec in specs]
    if len(files) != len(specs):
        raise InputError(f"{len(files)} file(s) are given for {len(specs)} input(s)")
    return [_read(path, spec) for path, spec in zip(files, specs, strict=True)]


def with_shapes(specs: Sequence[TensorSpec], shapes: Sequence[str] | None) -> list[TensorSpec]:
    """The first few inputs take the shapes of `--shape`."""
    given = [_parsed(shape) for shape in listed(shapes, ":")]
    if len(given) > len(specs):
        raise InputError(f"{len(given)} shapes are given for {len(specs)} input(s)")
    shaped = list(specs)
    for number, (spec, shape) in enumerate(zip(specs, given, strict=False)):
        if not spec.admits(shape):
            raise InputError(f"input {spec.name!r} is {spec}, so its shape cannot be {list(shape)}")
        shaped[number] = TensorSpec(spec.name, shape, spec.dtype, spec.quantization)
    return shaped


def generated(spec: TensorSpec) -> Array:
    """The same on every run. Wide integers are ones, which are valid as indices and as masks."""
    shape = [(FREE_SIDE if axis else 1) if n is None else n for axis, n in enumerate(spec.shape)]
    if None in spec.shape[1:]:
        warnings.warn(
            f"input {spec.name!r} is {spec}, and is generated as {shape}; --shape sets another",
            stacklevel=1,
        )
    random = np.random.default_rng(0)
    if spec.dtype.kind == "f":
        return random.random(shape, np.float32).astype(spec.dtype)
    if spec.dtype.kind in "iu" and (spec.quantization or spec.dtype.itemsize == 1):
        codes = np.iinfo(spec.dtype)
        return random.integers(codes.min, codes.max, shape, spec.dtype, endpoint=True)
    return np.ones(shape, spec.dtype)


def _parsed(shape: str) -> tuple[int, ...]:
    extents = [each.strip() for each in shape.replace("x", ",").split(",")] if shape else []
    if not all(map(str.isdecimal, extents)):
        raise InputError(f"--shape takes whole numbers, such as 1,3,224,224, not {shape!r}")
    return tuple(map(int, extents))


def _read(path: Path, spec: TensorSpec) -> Array:
    if path.suffix.lower() == ".npy":
        try:
            array: Array = np.load(path)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{str(path)!r} cannot be read: {error}") from None
        return array
    image = ImageInput(spec)
    return image.tensor_for(fv.imread(path), image.usual_normalisation)
