"""A model's inputs, read from files or made up."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import foveal as fv
from foveal.cli.addresses import locate
from foveal.cli.flags import listed
from foveal.cli.inputs.array_files import conformed, read_archive, read_array
from foveal.cli.inputs.file_kinds import FileKind, kind_of
from foveal.cli.inputs.image_input import FREE_SIDE, ImageInput
from foveal.cli.inputs.model_info import ModelInfo
from foveal.cli.inputs.text_tensors import read_text, tensor_in
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import require_room
from foveal.core.types import TensorSpec


@dataclass(frozen=True)
class UnfittedImage:
    """Upright RGB pixels, which are still to be fitted to an input."""

    rgb: Array


def inputs_for(
    model: fv.Model, address: str, files: Sequence[Path] | None, shapes: Sequence[str] | None
) -> list[Array]:
    """An array for each input, in order. All but the model are as the command line has them."""
    specs, info = with_shapes(model.inputs, shapes), ModelInfo(locate(address), model)
    tensors = []
    for spec, given in zip(specs, read_inputs(files or (), specs), strict=True):
        if isinstance(given, UnfittedImage):
            image = ImageInput(spec)
            given = image.tensor_for(given.rgb, info.normalisation(spec.name, image))
        tensors.append(given)
    return tensors


def read_inputs(
    files: Sequence[Path],
    specs: Sequence[TensorSpec],
    *,
    quantize: bool = False,
    usual_kind: FileKind = FileKind.IMAGE,
) -> list[Array | UnfittedImage]:
    """Each input's array or picture: from a file for each, from one .npz file, or generated.

    `usual_kind` is that of a file whose suffix does not tell.
    """
    if not files:
        return [generated(spec) for spec in specs]
    if len(files) == 1 and kind_of(files[0]) is FileKind.ARCHIVE:
        arrays = read_archive(files[0], [spec.name for spec in specs])
        with _faults_of(files[0]):
            return [_from_array(a, spec, quantize) for a, spec in zip(arrays, specs, strict=True)]
    if len(files) != len(specs):
        raise InputError(
            f"the model has {len(specs)} input(s), {[spec.name for spec in specs]}; "
            f"give a file for each or one .npz file, not {len(files)} file(s)"
        )
    return [
        _read(path, kind_of(path) or usual_kind, spec, quantize)
        for path, spec in zip(files, specs, strict=True)
    ]


def with_shapes(specs: Sequence[TensorSpec], shapes: Sequence[str] | None) -> list[TensorSpec]:
    """The inputs' specs, the first few with the shapes of `--shape`."""
    given = [_parsed(shape) for shape in listed(shapes, ":")]
    if len(given) > len(specs):
        raise InputError(f"{len(given)} shapes are given for {len(specs)} input(s)")
    shaped = list(specs)
    for number, (spec, shape) in enumerate(zip(specs, given, strict=False)):
        if not spec.admits(shape):
            raise InputError(f"input {spec.name!r} is {spec}, so its shape cannot be {list(shape)}")
        require_room(shape, spec.dtype.itemsize)
        shaped[number] = TensorSpec(spec.name, shape, spec.dtype, spec.quantization)
    return shaped


def generated(spec: TensorSpec) -> Array:
    """A made-up input, the same on every run.

    Wide integers are ones, valid as indices and masks.
    """
    shape = [(FREE_SIDE if axis else 1) if n is None else n for axis, n in enumerate(spec.shape)]
    if None in spec.shape[1:]:
        warnings.warn(
            f"input {spec.name!r} is {spec}, and is generated as {shape}; --shape sets another",
            stacklevel=1,
        )
    require_room(shape, spec.dtype.itemsize)
    random = np.random.default_rng(0)
    if spec.dtype.kind == "f":
        return random.random(shape, np.float32).astype(spec.dtype)
    if spec.dtype.kind in "iu" and (spec.quantization or spec.dtype.itemsize == 1):
        codes = np.iinfo(spec.dtype)
        return random.integers(codes.min, codes.max, shape, spec.dtype, endpoint=True)
    return np.ones(shape, spec.dtype)


def _parsed(shape: str) -> tuple[int, ...]:
    extents = [each.strip() for each in shape.replace("x", ",").split(",")] if shape else []
    if not all(each.isdecimal() and len(each) < 20 for each in extents):
        raise InputError(f"--shape takes whole numbers, such as 1,3,224,224, not {shape!r:.60}")
    return tuple(map(int, extents))


def _read(path: Path, kind: FileKind, spec: TensorSpec, quantize: bool) -> Array | UnfittedImage:
    if kind is FileKind.IMAGE:
        return UnfittedImage(fv.imread(path))
    if kind in (FileKind.ARRAY, FileKind.ARCHIVE):
        array = read_array(path) if kind is FileKind.ARRAY else read_archive(path, [spec.name])[0]
        with _faults_of(path):
            return _from_array(array, spec, quantize)
    with _faults_of(path):
        if kind is FileKind.VIDEO:
            raise InputError("is a video, which only `foveal run` takes, for a model of one input")
        return tensor_in(read_text(path), spec, quantize=quantize)


def _from_array(array: Array, spec: TensorSpec, quantize: bool) -> Array | UnfittedImage:
    """An array as a picture, if it is RGB bytes that the input does not take, or else a tensor."""
    is_rgb = array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3 and array.size
    is_taken = spec.dtype == np.uint8 and spec.admits((1, *array.shape))
    if is_rgb and not is_taken and ImageInput.of(spec):
        return UnfittedImage(array)
    return conformed(array, spec, quantize=quantize)


@contextmanager
def _faults_of(path: Path) -> Iterator[None]:
    """A context that puts the file's name before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{str(path)!r} {error}") from None
