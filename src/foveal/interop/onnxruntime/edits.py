"""The changes that `SessionOptions` can make to a model before it is loaded."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from foveal.formats.source import Source
from foveal.interop.onnxruntime.declarations import not_a_model
from foveal.interop.onnxruntime.errors import BadGraphError
from foveal.interop.onnxruntime.values import OrtValue

if TYPE_CHECKING:
    import onnx


@dataclass
class ModelEdits:
    """The extents and the initializers that a session's options override."""

    extents_by_name: dict[str, int] = field(default_factory=dict)
    extents_by_denotation: dict[str, int] = field(default_factory=dict)
    shared_initializers: dict[str, OrtValue] = field(default_factory=dict)
    """Initializers that sessions of several models may share, so a model need not have them."""
    external_initializers: dict[str, OrtValue] = field(default_factory=dict)

    def applied_to(self, source: Source) -> Source:
        """The source with these edits, for which it is parsed and serialised again."""
        if not any(vars(self).values()):
            return source
        model = _parsed(source)
        self._fix_extents(model.graph)
        self._replace_initializers(model.graph)
        return dataclasses.replace(source, content=model.SerializeToString())

    def _fix_extents(self, graph: onnx.GraphProto) -> None:
        for end in (*graph.input, *graph.output):
            for axis in end.type.tensor_type.shape.dim:
                by_denotation = self.extents_by_denotation.get(axis.denotation.lower())
                extent = self.extents_by_name.get(axis.dim_param, by_denotation)
                if extent is not None and not axis.HasField("dim_value"):
                    axis.dim_value = extent

    def _replace_initializers(self, graph: onnx.GraphProto) -> None:
        from onnx import numpy_helper

        stored = {each.name: each for each in graph.initializer}
        if unknown := [name for name in self.external_initializers if name not in stored]:
            raise BadGraphError(f"the model has no initializers {unknown} to replace")
        for name, value in (self.external_initializers | self.shared_initializers).items():
            if name not in stored:
                continue
            old, new = stored[name], numpy_helper.from_array(value.numpy(), name)
            if (old.data_type, list(old.dims)) != (new.data_type, list(new.dims)):
                given = f"{value.data_type()} of shape {value.shape()}"
                raise BadGraphError(f"the initializer {name!r} is not a {given}")
            old.CopyFrom(new)


def _parsed(source: Source) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(bytes(source.content))
    except (DecodeError, UnicodeDecodeError):
        raise not_a_model(source) from None
