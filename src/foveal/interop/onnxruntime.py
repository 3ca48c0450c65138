"""ONNX Runtime's Python interface: `import foveal.interop.onnxruntime as ort`."""

from __future__ import annotations

import enum
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from foveal.backends.registry import open_loader
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.formats.source import PathOrBytes, Source, read_source
from foveal.interop.onnxruntime_values import IOBinding, OrtValue, tensor_type_name
from foveal.loading import load_file
from foveal.runtime.options import OptionArguments, current_options
from foveal.runtime.store import Store, remembered

if TYPE_CHECKING:  # A warm start does not import it.
    import onnx

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_CPU, _OPENCL = "CPUExecutionProvider", "OpenCLExecutionProvider"
_BACKENDS = {_OPENCL: "opencl", _CPU: "cpu"}
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_NO_VERSION = 2**63 - 1

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0

    # These ask for a file that Foveal does not write, so a session refuses them.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    # These tune ONNX Runtime's own machinery, and change no result.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def _for_load(self) -> OptionArguments:
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                raise UnsupportedError(f"SessionOptions.{name} is not implemented")
        options: OptionArguments = {}
        if self.intra_op_num_threads:
            options["threads"] = self.intra_op_num_threads
        if self._entries.get(_NO_FALLBACK) == "1":
            options["fallback"] = False
        return options


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """While it is set, no run starts. One that has started is not interrupted."""

    # These change no result.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InputError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]
    """An extent that varies is its name, or `None` if it has none."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Without `providers`, the back ends are those of the enclosing `foveal.options`."""

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._backends = (
            _backends_for(providers, provider_options) if providers else current_options().backends
        )
        given: OptionArguments = {**self._options._for_load(), "backends": self._backends}
        options = current_options().updated(**given)
        source = read_source(path_or_bytes, ModelError)
        store = Store.open(source.content, options)
        described = functools.partial(_described, source)
        inputs, outputs, metadata, custom = remembered(store, "ONNX Runtime's view", described)
        self.model = load_file(source, store, options)
        """The `foveal.Model` that does the work, for `explain`."""
        self._dtypes = {spec.name: spec.dtype for spec in self.model.inputs}
        self._inputs = [NodeArg(*each) for each in inputs if each[0] in self._dtypes]
        self._outputs = [NodeArg(*each) for each in outputs]
        self._metadata = ModelMetadata(**dict(metadata), custom_metadata_map=dict(custom))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. A list is converted to its input's type."""
        if run_options and run_options.terminate:
            raise InputError("the run was not started, because RunOptions.terminate is set")
        known = [each.name for each in self._outputs]
        for name in output_names or ():
            if name not in known:
                raise InputError(f"the model's outputs are {known}, not {name!r}")
        results = self.model.run({name: self._fed(name, x) for name, x in input_feed.items()})
        return [results[name] for name in output_names or known]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.targets:
            raise InputError("no output is bound")
        iobinding.receive(self.run(list(iobinding.targets), iobinding.inputs, run_options))

    def _fed(self, name: str, given: Any) -> Any:
        if isinstance(given, OrtValue):
            return given.numpy()
        if not isinstance(given, list) or name not in self._dtypes:
            return given
        try:
            return np.array(given, self._dtypes[name])
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"input {name!r} must hold {self._dtypes[name]}: {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """As in ONNX Runtime, the CPU is always among them."""
        providers = {backend: provider for provider, backend in _BACKENDS.items()}
        used = [providers.get(name.partition(":")[0], _CPU) for name in self._backends]
        return list(dict.fromkeys([*used, _CPU]))


def get_available_providers() -> list[str]:
    return [provider for provider in _BACKENDS if _is_available(provider)]


def get_device() -> str:
    """Clients take "GPU" to mean CUDA, so an OpenCL device does not count."""
    return "CPU"


def disable_telemetry_events() -> None:
    """Clients call this before they open a session. Foveal has no telemetry to turn off."""


def set_default_logger_severity(level: int) -> None:
    """Clients call this to silence the log. Foveal writes none."""


def _is_available(provider: str) -> bool:
    if provider not in _BACKENDS:
        return False
    try:
        open_loader(_BACKENDS[provider], current_options().thread_count)
    except DeviceError:
        return False
    return True


def _backends_for(
    providers: Sequence[Provider], settings: Sequence[Mapping[str, Any]] | None
) -> tuple[str, ...]:
    """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
    if isinstance(providers, str):
        raise InputError(f"providers must be a list, not {providers!r}")
    if settings is not None and len(settings) != len(providers):
        raise InputError("providers and provider_options must have the same length")
    backends = []
    for provider, own in zip(providers, settings or [{}] * len(providers), strict=True):
        name, own = (provider, own) if isinstance(provider, str) else provider
        if not _is_available(name):
            warnings.warn(f"the provider {name!r} is not available", stacklevel=3)
        elif name == _OPENCL and own:
            if set(own) != {"device_id"}:
                raise InputError(f"{name} takes only the option 'device_id', not {list(own)}")
            backends.append(f"opencl:{own['device_id']}")
        else:
            backends.append(_BACKENDS[name])
    return tuple(backends) or ("cpu",)


def _described(source: Source) -> object:
    """The fields of each input and output, those of the metadata, and its custom entries."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        model = onnx.load_model_from_string(source.content)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(f"{source.name} is not an ONNX model, or is damaged") from None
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
