"""`SessionOptions` and `RunOptions`, and what they mean to Foveal."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from foveal.formats.source import Source
from foveal.interop.errors import BadCallError
from foveal.interop.onnxruntime import environment, errors
from foveal.interop.onnxruntime.edits import ModelEdits
from foveal.interop.onnxruntime.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from foveal.interop.onnxruntime.providers import CPU, OrtEpDevice, Provider, get_available_providers
from foveal.interop.onnxruntime.unsupported import ADAPTERS, CONTEXTS, LIBRARIES
from foveal.interop.onnxruntime.values import OrtValue
from foveal.interop.refusals import MissingFeature
from foveal.runtime.options import OptionArguments

__all__ = ["RunOptions", "SessionOptions"]

_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_WRITE_CONTEXT = "ep.context_enable"

_GPU_POLICIES = (
    OrtExecutionProviderDevicePolicy.PREFER_GPU,
    OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE,
)


@dataclass(slots=True)
class SessionOptions:
    """The settings that a session is made with."""

    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True

    # These ask for a file that Foveal does not write, so a session refuses them.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    # These tune ONNX Runtime's own machinery, and change no result.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _edits: ModelEdits = field(default_factory=ModelEdits, init=False)
    _providers: list[Provider] = field(default_factory=list, init=False)
    _is_cancelled: bool = field(default=False, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int, /) -> None:
        self._edits.extents_by_name[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int, /) -> None:
        self._edits.extents_by_denotation[denotation.lower()] = extent

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self._edits.shared_initializers[name] = value

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        if len(names) != len(values):
            raise BadCallError(f"there are {len(names)} names for {len(values)} initializers")
        self._edits.external_initializers.update(zip(names, values, strict=True))

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append((name, options))

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /
    ) -> None:
        self._providers += [(each.ep_name, options) for each in devices]

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._providers += get_available_providers()[:1] if policy in _GPU_POLICIES else [CPU]

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, is_cancelled: bool, /) -> None:
        """Sets a flag under which no session is made. One that is being made is not interrupted."""
        self._is_cancelled = is_cancelled

    add_external_initializers_from_files_in_memory = MissingFeature(
        errors.NotImplemented, "give the tensors to add_external_initializers"
    ).function("add_external_initializers_from_files_in_memory")
    set_provider_selection_policy_delegate = MissingFeature(
        errors.NotImplemented, "choose from get_ep_devices, and call add_provider_for_devices"
    ).function("set_provider_selection_policy_delegate")
    register_custom_ops_library = LIBRARIES.function("register_custom_ops_library")
    set_ep_context_data_read_func = CONTEXTS.function("set_ep_context_data_read_func")
    clear_ep_context_data_read_func = CONTEXTS.function("clear_ep_context_data_read_func")

    def _for_load(self) -> OptionArguments:
        """The options of `foveal.load` that these mean. It raises for any that is refused."""
        if self._is_cancelled:
            raise errors.ModelLoadCanceled("the load cancellation flag is set")
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                raise errors.NotImplemented(f"SessionOptions.{name} is not implemented")
        if self._entries.get(_WRITE_CONTEXT) == "1":
            CONTEXTS.function(_WRITE_CONTEXT)()
        options: OptionArguments = {}
        shared = environment.settings
        threads = self.intra_op_num_threads if self.use_per_session_threads else shared.threads
        if threads > 0:
            options["threads"] = threads
        if shared.seed is not None:
            options["seed"] = shared.seed
        if self._entries.get(_NO_FALLBACK) == "1":
            options["fallback"] = False
        return options

    def _applied_to(self, source: Source) -> Source:
        if not source.path and (folder := self._entries.get(_WEIGHTS_FOLDER)):
            source = dataclasses.replace(source, path=Path(folder, "model.onnx"))
        return self._edits.applied_to(source)


@dataclass(slots=True)
class RunOptions:
    """The settings of one run."""

    terminate: bool = False
    """A flag under which no run starts. One that has started is not interrupted."""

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

    add_active_adapter = ADAPTERS.function("add_active_adapter")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise BadCallError(f"the options have no entry {key!r}")
    return entries[key]
