"""Reads the parts of an ONNX file into plain, checked values."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, MutableSequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.cache.keys import digest_of
from foveal.core import dtypes
from foveal.core.dtypes import Array, DType
from foveal.core.errors import FovealError, ModelError, UnsupportedError
from foveal.core.limits import CONSTANT_BYTES, require_room, require_within
from foveal.core.mapped_weights import FEWEST_BYTES, mapped_copies, pieces_of
from foveal.core.types import TensorSpec
from foveal.formats.onnx.external import read_external
from foveal.formats.onnx.messages import (
    ELEMENT_TYPE_NAMES,
    EXTERNAL,
    VALUE_FIELDS,
    AttributeType,
    ElementType,
    FunctionProto,
    GraphProto,
    NodeProto,
    parse_model,
)
from foveal.formats.onnx.schema_table import NEWEST_OPSET
from foveal.formats.onnx.schemas import find_schema
from foveal.formats.onnx.wire import split_weights
from foveal.formats.packed_codes import four_bit_codes, packed_bytes
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.ops.nn.storage import from_bfloat16

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        ValueInfoProto,
    )

_STANDARD_DOMAINS = ("", "ai.onnx")
_ATTRIBUTES_THAT_NAME_A_TYPE = ("to", "output_dtype", "precision")
_ATTRIBUTES_THAT_MAY_BE_EMPTY = ("auto_pad", "reduction")
_ELEMENT_TYPES: dict[int, DType] = {
    ElementType.BOOL: dtypes.BOOL,
    ElementType.INT8: dtypes.INT8,
    ElementType.INT16: dtypes.INT16,
    ElementType.INT32: dtypes.INT32,
    ElementType.INT64: dtypes.INT64,
    ElementType.UINT8: dtypes.UINT8,
    ElementType.UINT16: dtypes.UINT16,
    ElementType.UINT32: dtypes.UINT32,
    ElementType.UINT64: dtypes.UINT64,
    ElementType.FLOAT16: dtypes.FLOAT16,
    ElementType.FLOAT: dtypes.FLOAT32,
    ElementType.DOUBLE: dtypes.FLOAT64,
}
_STORAGE_TYPES: dict[int, DType] = {
    ElementType.BFLOAT16: dtypes.UINT16,
    ElementType.INT4: dtypes.UINT8,
    ElementType.UINT4: dtypes.UINT8,
}
"""The types that only initializers may have, and the types that hold their bits."""
_LISTS = {
    dtypes.INT64: ("int64_data", np.int64),
    dtypes.UINT32: ("uint64_data", np.uint64),
    dtypes.UINT64: ("uint64_data", np.uint64),
    dtypes.FLOAT32: ("float_data", np.float32),
    dtypes.FLOAT64: ("double_data", np.float64),
}


class OnnxReader:
    """A parsed ONNX file, which reads its tensors and attributes as NumPy and Python values.

    Large weights are kept out of the parsed messages, in mapped copies.
    """

    def __init__(self, content: bytes | memoryview, path: Path | None) -> None:
        outline, self._mapped = _with_mapped_weights(content)
        self.model = parse_model(outline)
        if not self.model.HasField("graph") or not self.model.opset_import:
            raise ModelError("the ONNX model is truncated or damaged: it lacks its graph or opset")
        self.opset = _standard_opset(self.model.opset_import, NEWEST_OPSET)
        self._path = path
        self.external_digests: list[str] = []
        self.graph = self.model.graph
        self._mapped_external = self._copy_external_weights()
        self._functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}

    def _copy_external_weights(self) -> list[memoryview]:
        """A mapped copy of each initializer's external data, if there is much of it.

        There are none if anything is wrong. `array` reports that, if the tensor is needed.
        """
        tensors = self.graph.initializer
        try:
            sizes = [_nbytes_of(each) if _is_external(each) else 0 for each in tensors]
            if sum(sizes) < FEWEST_BYTES:
                return []
            require_within("total_bytes", sum(sizes), "the size in bytes of its external data")
            parts = zip(tensors, sizes, strict=True)
            return mapped_copies([self._external(t, n)] if n else [] for t, n in parts) or []
        except FovealError:
            return []

    def _external(self, tensor: TensorProto, size: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        return read_external(self._path, entries, size)

    def initializers(self, graph: GraphProto) -> Iterable[tuple[TensorProto, memoryview | None]]:
        """Each of a graph's initializers, with its bytes if they are kept out of the message."""
        copies = (self._mapped, self._mapped_external) if graph is self.graph else ((), ())
        for tensor, inner, outer in itertools.zip_longest(graph.initializer, *copies):
            yield tensor, outer if _is_external(tensor) else inner

    @cached_property
    def inferred_types(self) -> dict[str, int]:
        """The element types of the main graph's tensors, as far as ONNX can work them out."""
        from foveal.formats.onnx.inference import inferred_types

        return inferred_types(self.model)

    def function_for(self, node: NodeProto) -> FunctionProto | None:
        """The model's own definition of the operator, if it has one."""
        return self._functions.get((node.domain, node.op_type, node.overload))

    def within(self, function: FunctionProto) -> OnnxReader:
        """A reader for the body of a function, which states its own opset."""
        reader = copy.copy(self)
        reader.opset = _standard_opset(function.opset_import, self.opset)
        return reader

    def constant(self, tensor: TensorProto, stored: memoryview | None = None) -> Value:
        """An initializer. One of a storage type keeps its bytes, and is their decoder's result."""
        if (bits_type := _STORAGE_TYPES.get(tensor.data_type)) is None:
            return constant(self.array(tensor, stored))
        bits = self._elements(tensor, stored, bits_type, _stored_shape(tensor))
        if tensor.data_type == ElementType.BFLOAT16:
            return apply(from_bfloat16, constant(bits))
        is_signed = tensor.data_type == ElementType.INT4
        return four_bit_codes(bits.data, tuple(tensor.dims), is_signed=is_signed)

    def array(self, tensor: TensorProto, stored: bytes | memoryview | None = None) -> Array:
        """The elements of a tensor. `stored` are its bytes, if `initializers` gave them."""
        return self._elements(tensor, stored, element_type(tensor.data_type), tensor.dims)

    def _elements(
        self,
        tensor: TensorProto,
        stored: bytes | memoryview | None,
        dtype: DType,
        extents: Iterable[int],
    ) -> Array:
        shape = _counted_shape(extents, dtype.size)
        if tensor.HasField("segment"):
            raise ModelError("it is only a segment of a tensor")
        try:
            if _is_external(tensor):
                stored = stored or self._external(tensor, math.prod(shape) * dtype.size)
                self.external_digests.append(digest_of(stored))
            elif not stored:
                if not tensor.HasField("raw_data"):
                    return _listed_elements(tensor, dtype).reshape(shape)
                stored = tensor.raw_data
            return np.frombuffer(stored, dtype.numpy.newbyteorder("<")).reshape(shape)
        except ValueError:
            raise ModelError(f"its data does not match {dtype}{list(shape)}") from None

    def sparse_constant(self, sparse: SparseTensorProto) -> Value:
        return constant(self.densified(sparse))

    def densified(self, sparse: SparseTensorProto) -> Array:
        """A sparse tensor as an array. Its indices are flat, or are a row for each value."""
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        shape = _counted_shape(sparse.dims, values.itemsize)
        dense = np.zeros(shape, values.dtype)
        try:
            places = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
            dense.reshape(-1)[places] = values
        except (IndexError, TypeError, ValueError):
            raise ModelError(f"its values and indices do not fit its shape {shape}") from None
        return dense

    def spec(self, declared: ValueInfoProto, implied: int = 0) -> TensorSpec:
        """The declaration of an input or output. `implied` is its element type if it has none."""
        require_tensor(declared)
        tensor = declared.type.tensor_type
        shape = tuple(
            extent.dim_value if extent.HasField("dim_value") and extent.dim_value >= 0 else None
            for extent in tensor.shape.dim
        )
        dtype = element_type(tensor.elem_type or implied).numpy
        names = tuple(str(extent.dim_param) for extent in tensor.shape.dim)
        return TensorSpec(str(declared.name), shape, dtype, None, tensor.HasField("shape"), names)

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        """A node's attributes as plain values, by name."""
        return {
            each.name: self._attribute(each) for each in node.attribute if not _says_nothing(each)
        }

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.name in _ATTRIBUTES_THAT_NAME_A_TYPE:
            return element_type(attribute.i) if attribute.i else None
        kind: int = attribute.type
        if kind == AttributeType.TENSOR:
            return self.array(attribute.t)
        if kind == AttributeType.SPARSE_TENSOR:
            return self.densified(attribute.sparse_tensor)
        if kind == AttributeType.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.ref_attr_name:
            raise ModelError(f"attribute {attribute.name!r} refers to a function, outside any")
        if (field := VALUE_FIELDS.get(kind)) is None:
            return None
        value = getattr(attribute, field)
        return list(value) if isinstance(value, MutableSequence) else value

    def check_against_schema(self, node: NodeProto) -> None:
        """Raises unless the node fits its schema, so a converter can trust each attribute's type.

        ONNX Runtime has operators in the standard domain that the opset has not yet, or no longer.
        Those are checked as extensions are. It also takes every form of constant in every opset.
        """
        opset = NEWEST_OPSET if node.op_type == "Constant" else self.opset
        schema = find_schema(node.op_type, opset) if is_standard(node) else None
        if schema and (fault := next(schema.faults_in(node), None)):
            raise ModelError(f"not valid in opset {self.opset}: {fault}")


def _listed_elements(tensor: TensorProto, dtype: DType) -> Array:
    """The elements of a tensor without raw data. An entry may be wider than their bits."""
    field, entry_type = _LISTS.get(dtype, ("int32_data", np.int32))
    entries = np.array(getattr(tensor, field), entry_type)
    return entries.view(f"u{entries.itemsize}").astype(f"u{dtype.size}").view(dtype.numpy)


def _is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == EXTERNAL)


def _nbytes_of(tensor: TensorProto) -> int:
    size = (_STORAGE_TYPES.get(tensor.data_type) or element_type(tensor.data_type)).size
    return math.prod(_checked_shape(_stored_shape(tensor), size)) * size


def _stored_shape(tensor: TensorProto) -> Iterable[int]:
    """A tensor's shape, or for 4-bit codes that of their bytes."""
    if tensor.data_type in (ElementType.INT4, ElementType.UINT4):
        return (packed_bytes(_checked_shape(tensor.dims, 1)),)
    return tuple(tensor.dims)


def misread_storage(graph: GraphProto) -> dict[str, int]:
    """The storage type of each initializer with a reader whose result would depend on the type.

    Layers see such a tensor widened, so one that gave its type to a result would not round.
    """
    types = {t.name: t.data_type for t in graph.initializer if t.data_type in _STORAGE_TYPES}
    found, graphs = dict[str, int](), [graph] if types else []
    while graphs:
        for node in graphs.pop().node:
            graphs += (each.g for each in node.attribute if each.HasField("g"))
            found |= {
                n: types[n] for n in node.input if n in types and not _decodes(node, types[n])
            }
    return found


def _decodes(node: NodeProto, storage_type: int) -> bool:
    if storage_type == ElementType.BFLOAT16:
        return node.op_type not in ("BitCast", "CastLike", "QuantizeLinear")
    return node.op_type in ("Cast", "DequantizeLinear", "GatherBlockQuantized")


def _with_mapped_weights(content: bytes | memoryview) -> tuple[bytes, list[memoryview]]:
    """What is left to parse, and the raw data of each initializer if that was taken out of it."""
    split = split_weights(content) if len(content) >= FEWEST_BYTES else None
    # They are copied since they lie at any offset, and NumPy and kernels need them aligned.
    if split and (copies := mapped_copies(map(pieces_of, split.weights))) is not None:
        return split.outline, copies
    return bytes(content), []


def _checked_shape(extents: Iterable[int], element_size: int) -> tuple[int, ...]:
    shape = tuple(extents)
    if any(extent < 0 for extent in shape):
        raise ModelError(f"its shape {shape} has a negative extent")
    require_room(shape, element_size)
    return shape


def _counted_shape(extents: Iterable[int], element_size: int) -> tuple[int, ...]:
    """The shape of a constant, which is counted against the limits."""
    shape = _checked_shape(extents, element_size)
    CONSTANT_BYTES.spend(math.prod(shape) * element_size)
    return shape


def _says_nothing(attribute: AttributeProto) -> bool:
    """Whether it is a note for some tool, or an empty text that stands for the default."""
    name = str(attribute.name)
    if name in _ATTRIBUTES_THAT_MAY_BE_EMPTY:
        return int(attribute.type) == AttributeType.STRING and not attribute.s
    return name.startswith("__") or name == "consumed_inputs"


def element_type(code: int) -> DType:
    """The type with one of ONNX's codes. Raises `UnsupportedError` for one that Foveal lacks."""
    if code in _ELEMENT_TYPES:
        return _ELEMENT_TYPES[code]
    if code == ElementType.UNDEFINED:
        raise ModelError("it has no element type")
    raise UnsupportedError(f"type {ELEMENT_TYPE_NAMES.get(code, code)}")


def require_tensor(declared: ValueInfoProto) -> None:
    """Raises for a sequence, a map or an optional, and for an element type that Foveal lacks."""
    kind = declared.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"type {kind.removesuffix('_type')}")
    if code := declared.type.tensor_type.elem_type:
        element_type(code)


def is_standard(node: NodeProto) -> bool:
    """Whether the node's operator is in ONNX's own domain."""
    return node.domain in _STANDARD_DOMAINS


def operator_name(node: NodeProto) -> str:
    """The name of a node's converter. Outside the standard domain it begins with the domain."""
    return node.op_type if is_standard(node) else f"{node.domain}.{node.op_type}"


def _standard_opset(imports: Iterable[OperatorSetIdProto], default: int) -> int:
    """The opset of the standard domain. If stated twice the last counts, as in ONNX Runtime."""
    stated = [each.version for each in imports if each.domain in _STANDARD_DOMAINS]
    opset: int = stated[-1] if stated else default
    if not 1 <= opset <= NEWEST_OPSET:
        import onnx  # A later release of it may know later opsets.

        newest = max(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        if not 1 <= opset <= newest:
            raise UnsupportedError(
                f"the model has opset {opset}; with onnx {onnx.__version__}, "
                f"Foveal reads opsets 1 to {newest}"
            )
    return opset
