"""An operator's table of options as named values, whichever of the schema's tables it is."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import tflite
from flatbuffers import flexbuffers

from foveal.formats.tflite.read_budget import charged, entries

_ENUMERATIONS = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "padding": tflite.Padding,
    "quantized_bias_type": tflite.TensorType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
_NOT_A_FIELD = re.compile(r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)")
_VTABLE_HEADER, _VTABLE_ENTRY = 4, 2

_STRIDES = ("padding", "stride_w", "stride_h")
_POOLING = (*_STRIDES, "filter_width", "filter_height", "fused_activation_function")
_C_STRUCTS = {
    "custom Convolution2DTransposeBias": _STRIDES,
    "custom MaxPoolingWithArgmax2D": _POOLING,
    "custom MaxUnpooling2D": _POOLING,
}
"""MediaPipe stores these operators' options as the int32 fields of LiteRT's C structures."""
_C_PADDINGS = {1: "SAME", 2: "VALID"}


@dataclass(frozen=True)
class TfliteOptions:
    """An operator's options by name.

    A flatbuffer has a value for every field, so only those that differ from the schema's default
    count as `stated`. A converter must take all of those, and may take the `defaulted`.
    """

    stated: dict[str, Any] = field(default_factory=dict)
    defaulted: dict[str, Any] = field(default_factory=dict)

    @property
    def all(self) -> dict[str, Any]:
        return self.defaulted | self.stated


def name_in(enumeration: type, number: int) -> str:
    """The name of a number in one of the schema's enumerations."""
    return _names(enumeration).get(number, f"number {number}")


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


def read_options(operator: Any) -> TfliteOptions:
    """The options of a built-in operator, from either of the schema's two unions of tables."""
    kind = name_in(tflite.BuiltinOptions, operator.BuiltinOptionsType())
    table = operator.BuiltinOptions()
    if kind == "NONE":
        kind = name_in(tflite.BuiltinOptions2, operator.BuiltinOptions2Type())
        table = operator.BuiltinOptions2()
    if kind == "NONE" or table is None:
        return TfliteOptions()
    if not hasattr(tflite, kind):
        return TfliteOptions({f"options {kind}": None})
    defaults, slot_count = _schema(kind)
    fields = _fields(kind, table.Bytes, table.Pos)
    stated = {name: value for name, value in fields.items() if value != defaults[name]}
    # A file from a newer converter may set fields that the installed schema has no name for.
    newer = {f"field {slot}": None for slot in _slots_in_use(table) if slot >= slot_count}
    return TfliteOptions(stated | newer, {name: defaults[name] for name in fields.keys() - stated})


def read_custom_options(operator: str, stored: bytes) -> TfliteOptions:
    """The options of a custom operator, from a FlexBuffer map or one of MediaPipe's structures.

    Options in an unknown form count as one that is set, so that no converter ignores them.
    """
    if not stored:
        return TfliteOptions()
    try:
        if operator in _C_STRUCTS:
            return TfliteOptions(_struct_fields(_C_STRUCTS[operator], stored))
        named = flexbuffers.GetRoot(stored).AsMap
        keys, values = map(_flexible, named.Keys), map(_flexible, named.Values)
        return TfliteOptions(dict(zip(keys, values, strict=True)))
    except (struct.error, LookupError, TypeError, ValueError):
        return TfliteOptions({"options in an unknown form": None})


def _flexible(stored: Any, *, is_item: bool = False) -> Any:
    """A FlexBuffer's number, text or list of them. Anything deeper might not end, so it raises."""
    if stored.IsMap or (stored.IsVector and is_item):
        raise TypeError
    charged(1)
    if stored.IsVector:
        return [_flexible(item, is_item=True) for item in stored.AsVector]
    value = stored.Value
    charged(len(value) if isinstance(value, Sized) else 0)
    return value


def _struct_fields(names: tuple[str, ...], stored: bytes) -> dict[str, Any]:
    fields = dict(zip(names, struct.unpack_from(f"<{len(names)}i", stored), strict=True))
    named = {name: _named(name, value) for name, value in fields.items()}
    return named | {"padding": _C_PADDINGS[fields["padding"]]}


def _named(name: str, value: Any) -> Any:
    return name_in(_ENUMERATIONS[name], value) if name in _ENUMERATIONS else value


@functools.cache
def _schema(kind: str) -> tuple[dict[str, Any], int]:
    """The defaults of a kind of table and its number of slots, learnt from an empty one."""
    builder = flatbuffers.Builder()
    getattr(tflite, f"{kind}Start")(builder)
    slot_count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    empty = builder.Output()
    return _fields(kind, empty, int.from_bytes(empty[:4], "little")), slot_count


def _fields(kind: str, content: bytes | memoryview, position: int) -> dict[str, Any]:
    """The fields of a table of options, by their names in snake case."""
    table = getattr(tflite, kind)()
    table.Init(content, position)
    fields = {}
    for getter in vars(type(table)):
        if not _NOT_A_FIELD.fullmatch(getter):
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", getter).lower()
            is_vector = hasattr(table, f"{getter}Length")
            value = list(entries(table, getter)) if is_vector else getattr(table, getter)()
            fields[name] = _named(name, value)
    return fields


def _slots_in_use(table: Any) -> list[int]:
    """The numbers of the fields that a flatbuffer table stores."""
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    size = table.Get(flatbuffers.number_types.VOffsetTFlags, vtable)
    places = range(_VTABLE_HEADER, size, _VTABLE_ENTRY)
    charged(len(places))
    return [slot for slot, entry in enumerate(places) if table.Offset(entry)]
