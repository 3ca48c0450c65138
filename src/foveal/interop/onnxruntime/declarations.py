"""What a session shows of a file. The cache holds that, so a warm start need not parse the file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from foveal.core.errors import ModelError
from foveal.core.types import TensorSpec
from foveal.formats.source import Source
from foveal.interop.onnxruntime.errors import InvalidProtobuf
from foveal.interop.onnxruntime.values import element_type_of, tensor_type_name
from foveal.runtime.persist.program_cache import ProgramCache, remembered

if TYPE_CHECKING:
    import onnx

__all__ = ["ModelMetadata", "NodeArg"]

_NO_VERSION = 2**63 - 1
_NO_TYPE = "tensor(undefined)"


@dataclass(frozen=True)
class NodeArg:
    """The name, the type and the shape of an input or an output."""

    name: str
    type: str
    shape: list[int | str | None]
    """An extent that varies is its name, or `None` if it has none."""


@dataclass(frozen=True)
class ModelMetadata:
    """The descriptive fields of an ONNX file."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Declarations(NamedTuple):
    """What a file declares of its inputs, its outputs and itself."""

    inputs: list[NodeArg]
    """Its inputs, with the initializers that are listed among them."""
    outputs: list[NodeArg]
    metadata: ModelMetadata


def declarations_of(source: Source, cache: ProgramCache | None) -> Declarations:
    """What a file declares: from the cache, or else by parsing it."""

    def described() -> object:
        return source.read_unchanged(_described, cache.digest) if cache else _described(source)

    inputs, outputs, metadata, custom = remembered(cache, "ONNX Runtime's view", described)
    return Declarations(
        [NodeArg(*each) for each in inputs],
        [NodeArg(*each) for each in outputs],
        ModelMetadata(**dict(metadata), custom_metadata_map=dict(custom)),
    )


def completed(declared: Sequence[NodeArg], specs: Sequence[TensorSpec]) -> list[NodeArg]:
    """The declaration of each of a model's tensors, with what loading it has found out."""
    by_name = {each.name: each for each in declared}
    return [_completed(by_name[spec.name], spec) for spec in specs]


def _completed(declared: NodeArg, spec: TensorSpec) -> NodeArg:
    is_typed = declared.type != _NO_TYPE
    type_name = declared.type if is_typed else tensor_type_name(element_type_of(spec.dtype))
    return NodeArg(spec.name, type_name, list(spec.shape) if spec.is_fixed else declared.shape)


def with_inferred_shapes(
    declared: Declarations, specs: Sequence[TensorSpec], source: Source, cache: ProgramCache | None
) -> list[NodeArg]:
    """The outputs, with ONNX's inference for each that lacks its rank, or the name of an axis."""
    outputs = completed(declared.outputs, specs)
    vague = {
        spec.name
        for spec, output in zip(specs, outputs, strict=True)
        if not spec.has_rank or None in output.shape
    }
    if not vague:
        return outputs

    def inferred() -> object:
        return source.read_unchanged(_inferred, cache.digest) if cache else _inferred(source)

    shapes = {name: shape for name, _, shape in remembered(cache, "inferred outputs", inferred)}
    # Inference makes up a name for each extent that it cannot tell.
    names = {extent for each in (*declared.inputs, *declared.outputs) for extent in each.shape}
    return [
        replace(
            each, shape=[n if type(n) is int or n in names else None for n in shapes[each.name]]
        )
        if each.name in vague and each.name in shapes
        else each
        for each in outputs
    ]


def _inferred(source: Source) -> object:
    from foveal.formats.onnx.inference import inferred_outputs

    return list(map(_node_arg, inferred_outputs(source.content)))


def not_a_model(source: Source) -> InvalidProtobuf:
    return InvalidProtobuf(f"{source.name} is not an ONNX model, or is damaged")


def _described(source: Source) -> object:
    """The fields of each input and output, those of the metadata, and its custom entries."""
    from foveal.formats.onnx.messages import parse_model
    from foveal.formats.onnx.wire import split_weights

    parted = split_weights(source.content)
    try:
        model = parse_model(parted.outline if parted else bytes(source.content))
    except ModelError:
        raise not_a_model(source) from None
    metadata = [
        ("producer_name", _text(model.producer_name)),
        ("graph_name", _text(model.graph.name)),
        ("graph_description", _text(model.graph.doc_string)),
        ("domain", _text(model.domain)),
        ("description", _text(model.doc_string)),
        ("version", model.model_version if model.HasField("model_version") else _NO_VERSION),
    ]
    custom = [(_text(entry.key), _text(entry.value)) for entry in model.metadata_props]
    inputs, outputs = (list(map(_node_arg, end)) for end in (model.graph.input, model.graph.output))
    return inputs, outputs, metadata, custom


def _node_arg(declared: onnx.ValueInfoProto) -> tuple[object, ...]:
    tensor = declared.type.tensor_type
    shape = [
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else _text(each.dim_param) or None
        for each in tensor.shape.dim
    ]
    return _text(declared.name), tensor_type_name(tensor.elem_type), shape


def _text(stored: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    return stored if isinstance(stored, str) else stored.decode(errors="replace")
