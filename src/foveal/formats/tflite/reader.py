"""Reads a TFLite file into plain, checked values. Nothing after it touches the flatbuffer."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from foveal.core.dtypes import FLOAT32, INT8, UINT8, DType, as_dtype
from foveal.core.errors import InputError, ModelError, UnsupportedError
from foveal.core.limits import CONSTANT_BYTES, require_room
from foveal.core.quantization import Quantization
from foveal.formats.packed_codes import four_bit_codes, packed_bytes
from foveal.formats.tflite.options import TfliteOptions, name_in, read_custom_options, read_options
from foveal.formats.tflite.read_budget import budget_for, charged, entries
from foveal.formats.tflite.sparsity import densified
from foveal.graph.build import apply, with_quantization
from foveal.graph.graph import Value, constant
from foveal.ops.arguments import require
from foveal.ops.nn.storage import dequantize_blocks

BASIC_LSTM = "LSTM(BASIC)"
"""Our name for an LSTM with the basic kernel, which has the full one's opcode but other inputs."""

_SCHEMA_VERSION = 3
_ABSENT = -1
_BLOCKWISE = 2
"""The type of the details in a `BlockwiseQuantization` table, which the `tflite` package lacks."""
_SCALES, _ZERO_POINTS, _BLOCK_SIZE, _BLOCK_SHAPE = 4, 6, 8, 10
"""The slots of that table's fields."""
_ELEMENT_TYPES = {
    getattr(tflite.TensorType, name.upper()): as_dtype(name)
    for family in (
        ("bool", "float16", "float32", "float64"),
        ("int8", "int16", "int32", "int64"),
        ("uint8", "uint16", "uint32", "uint64"),
    )
    for name in family
}

STRAY_READS = (struct.error, IndexError, OverflowError, TypeError, ValueError)
"""Python's flatbuffers have no verifier: an offset that leads nowhere raises one of these."""


class Scales(NamedTuple):
    """Quantization as the file states it, which it also does where nothing depends on it."""

    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0


@dataclass(frozen=True)
class TfliteTensor:
    """A tensor as the file declares it, with `contents` if it is a constant."""

    name: str
    shape: tuple[int | None, ...] = ()
    dtype: DType = UINT8
    quantization: Quantization | None = None
    contents: Value | None = None
    refusal: str | None = None
    """What stops Foveal from holding this tensor as its type. Only `name` then has meaning."""
    is_complex: bool = False
    """Whether it is complex64. In spite of its `refusal`, a few operators hold it as float32 with
    a last axis of two, which is what the other fields then describe."""
    is_variable: bool = False
    """Whether an operator updates it in place, so that it lasts from one run to the next."""
    default_shape: tuple[int, ...] = ()
    """The shape, with the file's own choice for each open extent."""
    stated_scales: Scales = field(default_factory=Scales)


@dataclass(frozen=True)
class TfliteOperator:
    """An operator as the file states it. Its tensors are indices, or `None` where absent."""

    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    options: TfliteOptions
    intermediates: tuple[int, ...] = ()
    """Tensors without elements, which give the scales of values inside the operator."""


@dataclass(frozen=True)
class TfliteSubgraph:
    """One of the file's graphs. Every index in it is that of one of `tensors`."""

    tensors: list[TfliteTensor]
    operators: list[TfliteOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    siblings: list[TfliteSubgraph] = field(repr=False, compare=False)
    """All the subgraphs of the file, which its operators may call."""

    def sibling(self, number: int) -> TfliteSubgraph:
        return self.siblings[_checked_index(number, len(self.siblings), "subgraph")]


@dataclass(frozen=True)
class TfliteSignature:
    """A way into a model: a subgraph, and names for some of its tensors."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class TfliteFile:
    """The subgraphs of a TFLite file, and its signatures by name."""

    subgraphs: list[TfliteSubgraph]
    signatures: dict[str, TfliteSignature]


def read_file(content: bytes | memoryview) -> TfliteFile:
    """The whole file as plain values. Raises `ModelError` if it is damaged."""
    try:
        with budget_for(content), CONSTANT_BYTES.counting():
            return _file(content)
    except STRAY_READS:
        raise ModelError("the TFLite model is truncated or damaged") from None


def _file(content: bytes | memoryview) -> TfliteFile:
    model = tflite.Model.GetRootAs(content)
    if model.Version() != _SCHEMA_VERSION:
        raise ModelError(f"the TFLite schema is version {model.Version()}, not {_SCHEMA_VERSION}")
    if not model.SubgraphsLength():
        raise ModelError("the TFLite model has no subgraph")
    buffers = [contents_of_buffer(each, content) for each in entries(model, "Buffers")]
    names = [_operator_name(each) for each in entries(model, "OperatorCodes")]
    graphs: list[TfliteSubgraph] = []
    graphs += [
        _subgraph(each, buffers, names, content, graphs) for each in entries(model, "Subgraphs")
    ]
    signatures = {
        _text(each.SignatureKey()): _signature(each, graphs)
        for each in entries(model, "SignatureDefs")
    }
    return TfliteFile(graphs, signatures)


def read_main_subgraph(content: bytes | memoryview) -> TfliteSubgraph:
    """The subgraph of the file's first signature, or without any, its first subgraph."""
    file = read_file(content)
    return file.subgraphs[next((each.subgraph for each in file.signatures.values()), 0)]


def _text(stored: bytes | None) -> str:
    charged(len(stored or b""))
    return (stored or b"").decode(errors="replace")


def _checked_index(index: int, count: int, kind: str) -> int:
    if not 0 <= index < count:
        raise ModelError(f"the TFLite model refers to {kind} {index}, but has only {count}")
    return index


def contents_of_buffer(buffer: Any, content: bytes | memoryview) -> memoryview:
    """A buffer's bytes. In a large model they follow the flatbuffer, at an offset above 1."""
    if buffer.Offset() > 1:
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset()).data
    return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")


def _operator_name(code: Any) -> str:
    name = name_in(tflite.BuiltinOperator, code.BuiltinCode())
    return f"custom {_text(code.CustomCode())}" if name == "CUSTOM" else name


def _signature(signature: Any, graphs: list[TfliteSubgraph]) -> TfliteSignature:
    number = _checked_index(signature.SubgraphIndex(), len(graphs), "subgraph")
    count = len(graphs[number].tensors)
    inputs, outputs = (
        {
            _text(each.Name()): _checked_index(each.TensorIndex(), count, "tensor")
            for each in entries(signature, end)
        }
        for end in ("Inputs", "Outputs")
    )
    return TfliteSignature(number, inputs, outputs)


def _options(operator: Any, name: str, content: bytes | memoryview) -> TfliteOptions:
    if not name.startswith("custom "):
        return read_options(operator)
    if (offset := operator.LargeCustomOptionsOffset()) > 1:
        stored = bytes(content[offset : offset + charged(operator.LargeCustomOptionsSize())])
    else:
        stored = bytes(entries(operator, "CustomOptions"))
    return read_custom_options(name, stored)


def _subgraph(
    graph: Any,
    buffers: list[memoryview],
    names: list[str],
    content: bytes | memoryview,
    siblings: list[TfliteSubgraph],
) -> TfliteSubgraph:
    stored_tensors = list(entries(graph, "Tensors"))
    plain = [_tensor(each, buffers) for each in stored_tensors]
    tensors = [_in_blocks(*pair, plain) for pair in zip(plain, stored_tensors, strict=True)]

    def checked(index: int) -> int:
        return _checked_index(index, len(tensors), "tensor")

    def operator(stored: Any) -> TfliteOperator:
        name = names[_checked_index(stored.OpcodeIndex(), len(names), "operator code")]
        options = _options(stored, name, content)
        return TfliteOperator(
            BASIC_LSTM if (name, options.stated.get("kernel_type")) == ("LSTM", "BASIC") else name,
            tuple(None if i == _ABSENT else checked(i) for i in entries(stored, "Inputs")),
            tuple(map(checked, entries(stored, "Outputs"))),
            options,
            tuple(map(checked, entries(stored, "Intermediates"))),
        )

    operators = list(map(operator, entries(graph, "Operators")))
    inputs, outputs = (tuple(map(checked, entries(graph, end))) for end in ("Inputs", "Outputs"))
    return TfliteSubgraph(tensors, operators, inputs, outputs, siblings)


def _tensor(tensor: Any, buffers: list[memoryview]) -> TfliteTensor:
    name = _text(tensor.Name())
    try:
        is_complex = tensor.Type() == tflite.TensorType.COMPLEX64
        is_int4 = tensor.Type() == tflite.TensorType.INT4
        dtype = FLOAT32 if is_complex else INT8 if is_int4 else _element_type(tensor)
        shape = (*entries(tensor, "Shape"), *[2] * is_complex)
        if any(extent < 0 for extent in shape):
            raise ModelError(f"its shape {shape} has a negative extent")
        require_room(shape, dtype.size)
        stated_scales = _stated_scales(tensor.Quantization())
        # Buffer 0 is the empty one by convention, even in a file that has none.
        number = tensor.Buffer()
        stored = buffers[_checked_index(number, len(buffers), "buffer")] if number else b""
        if is_int4 and (not stored or tensor.Sparsity()):
            raise UnsupportedError("type int4")
        if sparsity := tensor.Sparsity():
            stored = densified(sparsity, stored, dtype, shape).reshape(-1).view(np.uint8).data
        quantization = _quantization(tensor.Quantization(), dtype, shape, is_stored=bool(stored))
        return TfliteTensor(
            name,
            _open_shape(tensor, shape),
            dtype,
            quantization,
            _int4_contents(stored, shape, quantization)
            if is_int4
            else _contents(stored, dtype, shape, quantization),
            refusal="type complex64" if is_complex else None,
            is_complex=is_complex,
            is_variable=tensor.IsVariable(),
            default_shape=shape,
            stated_scales=stated_scales,
        )
    except UnsupportedError as error:
        return TfliteTensor(name, refusal=str(error))
    except (ModelError, InputError) as error:
        raise ModelError(f"tensor {name!r}: {error}") from None


def _in_blocks(codes: TfliteTensor, tensor: Any, tensors: list[TfliteTensor]) -> TfliteTensor:
    """A constant with blockwise quantization as its real values. Any other tensor is as it was."""
    stated = tensor.Quantization()
    if not (codes.contents and stated and stated.DetailsType() == _BLOCKWISE):
        return codes
    if not (table := stated.Details()):
        raise ModelError(f"tensor {codes.name!r}: its blockwise quantization is missing")
    number, zero_points, size = (
        table.GetSlot(slot, 0, Int32Flags) for slot in (_SCALES, _ZERO_POINTS, _BLOCK_SIZE)
    )
    if zero_points != _ABSENT or table.Offset(_BLOCK_SHAPE) or stated.QuantizedDimension():
        return TfliteTensor(codes.name, refusal="blocks with zero points, or along another axis")
    scales = tensors[_checked_index(number, len(tensors), "tensor")].contents
    try:
        require(scales and scales.dtype.is_float, "its scales must be constant floats")
        block_shape = (*[1] * (codes.contents.rank - 1), size)
        real = apply(dequantize_blocks, codes.contents, scales, block_shape=block_shape)
    except InputError as error:
        raise ModelError(f"tensor {codes.name!r}: {error}") from None
    return replace(codes, dtype=FLOAT32, contents=real)


def _int4_contents(
    stored: bytes | memoryview, shape: tuple[int, ...], quantization: Quantization | None
) -> Value:
    codes = four_bit_codes(stored[: packed_bytes(shape)], shape, is_signed=True)
    return with_quantization(codes, quantization)


def _element_type(tensor: Any) -> DType:
    if tensor.Type() not in _ELEMENT_TYPES:
        raise UnsupportedError(f"type {name_in(tflite.TensorType, tensor.Type()).lower()}")
    return _ELEMENT_TYPES[tensor.Type()]


def _stated_scales(stored: Any) -> Scales:
    if not stored:
        return Scales()
    scales = stored.ScaleAsNumpy().tolist() if charged(stored.ScaleLength()) else ()
    zero_points = stored.ZeroPointAsNumpy().tolist() if charged(stored.ZeroPointLength()) else ()
    return Scales(tuple(scales), tuple(zero_points), stored.QuantizedDimension())


def _open_shape(tensor: Any, shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """The shape, with `None` for each extent that its signature leaves to the caller."""
    signature = tuple(entries(tensor, "ShapeSignature"))
    if len(signature) != len(shape):
        return shape
    return tuple(None if mark < 0 else n for mark, n in zip(signature, shape, strict=True))


def _quantization(
    stored: Any, dtype: DType, shape: tuple[int, ...], *, is_stored: bool
) -> Quantization | None:
    """The quantization of an 8-bit or 16-bit tensor, if it has one.

    Wider integers are plain, since the scale of a bias follows from those of its layer. A scale of
    zero stands for none, except in a channel of weights, all of which are then zero.
    """
    if not stored or not dtype.is_integer or dtype.bits > 16:
        return None
    if stored.DetailsType() == _BLOCKWISE and is_stored:
        return None
    if stored.DetailsType():
        raise UnsupportedError("quantization that is not affine")
    count = stored.ScaleLength()
    if not count or not (stored.ScaleAsNumpy().any() or (is_stored and count > 1)):
        return None
    zero_points = stored.ZeroPointAsNumpy() if stored.ZeroPointLength() else 0
    scales, axis = stored.ScaleAsNumpy(), stored.QuantizedDimension()
    return Quantization.of(scales, zero_points, axis, is_stored=is_stored).fitted(dtype, shape)


def _contents(
    stored: bytes | memoryview,
    dtype: DType,
    shape: tuple[int, ...],
    quantization: Quantization | None,
) -> Value | None:
    """The constant that a buffer holds, or `None` if the tensor has no data."""
    size = math.prod(shape) * dtype.size
    if size and not stored:
        return None
    if len(stored) < size:
        raise ModelError(
            f"{dtype}{list(shape)} needs {size} bytes, but its buffer has {len(stored)}"
        )
    elements = np.frombuffer(stored[:size], dtype.numpy.newbyteorder("<"))
    return constant(elements.reshape(shape), quantization)
