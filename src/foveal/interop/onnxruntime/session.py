"""`InferenceSession`: a `foveal.Model` behind ONNX Runtime's methods."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError, FovealError, InputError
from foveal.formats.source import PathOrBytes, Source, read_source
from foveal.interop.errors import BadCallError, BadTypeError
from foveal.interop.onnxruntime import errors
from foveal.interop.onnxruntime.binding import IOBinding
from foveal.interop.onnxruntime.declarations import (
    ModelMetadata,
    NodeArg,
    completed,
    declarations_of,
    with_inferred_shapes,
)
from foveal.interop.onnxruntime.errors import as_onnx_runtime_errors
from foveal.interop.onnxruntime.feeds import FeedConverter
from foveal.interop.onnxruntime.memory import HOST_MEMORY, OrtMemoryInfo
from foveal.interop.onnxruntime.options import RunOptions, SessionOptions
from foveal.interop.onnxruntime.providers import (
    CPU,
    HOST,
    OrtEpDevice,
    Provider,
    backends_for,
    providers_of,
)
from foveal.interop.onnxruntime.unsupported import ASSIGNMENT, NATIVE_VALUES
from foveal.interop.onnxruntime.values import ElementType, OrtValue
from foveal.interop.refusals import MissingFeature
from foveal.loading import load_file
from foveal.runtime.options import Options, current_options
from foveal.runtime.persist.program_cache import ProgramCache

__all__ = ["InferenceSession"]


class InferenceSession:
    """An ONNX model, loaded and ready to run.

    Without `providers`, the back ends are those of the enclosing `foveal.options`.

    Private attributes have ONNX Runtime's names, since clients read them.
    """

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads the model. Clients pass keywords of their own; only `enable_fallback` is read."""
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model_bytes = bytes(path_or_bytes)
        else:
            raise BadTypeError(f"expected a path or bytes, not {type(path_or_bytes).__name__}")
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = bool(int(kwargs.get("enable_fallback", True)))
        with as_onnx_runtime_errors:
            self._base_options = current_options().updated(**self._sess_options._for_load())
            self._load(self._options_for(providers, provider_options))

    def _options_for(
        self, providers: Sequence[Provider] | None, settings: Sequence[Mapping[str, Any]] | None
    ) -> Options:
        if not providers:
            providers, settings = self._sess_options._providers, None
        base = self._base_options
        backends = backends_for(providers, settings) if providers else base.backends
        return base.updated(backends=backends)

    def _load(self, options: Options) -> None:
        source = self._sess_options._applied_to(self._read())
        cache = ProgramCache.open(source.content, options)
        declared = declarations_of(source, cache)
        self.model = model = load_file(source, cache, options)
        """The `foveal.Model` that does the work, for `explain`."""
        self._feeds = FeedConverter(model.inputs, model.optional_inputs)
        self._inputs_meta = completed(declared.inputs, model.inputs)
        self._overridable_initializers = completed(declared.inputs, model.optional_inputs)
        self._outputs_meta = with_inferred_shapes(declared, model.outputs, source, cache)
        self._output_names = [each.name for each in self._outputs_meta]
        self._model_meta = declared.metadata
        self._provider_options = providers_of(options.backends)
        self._providers = list(self._provider_options)

    def _read(self) -> Source:
        if self._model_path is None:
            return read_source(self._model_bytes or b"", errors.BadBytesError)
        exists = os.path.exists(self._model_path)  # noqa: PTH110 (Path's raises for a long name.)
        failure = errors.BadBytesError if exists else errors.NoSuchFile
        return read_source(self._model_path, failure, mapped=True)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        results = self._run(output_names, input_feed, run_options)
        with as_onnx_runtime_errors:
            return list(
                map(np.asarray, map(results.__getitem__, output_names or self._output_names))
            )

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        **how: Any,
    ) -> dict[str, Any]:
        """All the outputs, each on the host or on the device that the inputs are on."""
        if run_options and run_options.terminate:
            raise errors.FailedRunError("the run was not started, as RunOptions.terminate is set")
        if isinstance(output_names, str):
            raise BadTypeError(f"output_names must be a list, not {output_names!r}")
        for name in output_names or ():
            if name not in (known := self._output_names):
                raise errors.InvalidArgument(f"the model's outputs are {known}, not {name!r}")
        with as_onnx_runtime_errors:
            return self._results_for(self._feeds.arrays_of(input_feed), **how)

    def _results_for(self, arrays: Mapping[str, Any], **how: Any) -> dict[str, Any]:
        """Runs the model. If a device fails, it may move to the CPU and run again."""
        try:
            return self.model.run(arrays, **how)
        except DeviceError as error:
            if not self._enable_fallback or self._providers == [CPU]:
                raise
            warnings.warn(f"the session goes on with {CPU}: {error}", stacklevel=4)
        self.set_providers([CPU])
        return self.model.run(arrays, **how)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a thread, which gives `callback` the outputs, `user_data` and any error text."""
        arrays = dict(self._feeds.arrays_of(input_feed))  # The caller may go on to change its own.

        def run_and_report() -> None:
            try:
                results, complaint = self.run(output_names, arrays, run_options), ""
            except FovealError as error:
                results, complaint = [], str(error)
            callback(results, user_data, complaint)

        threading.Thread(target=run_and_report, name="foveal run_async").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.targets:
            raise BadCallError("no output is bound")
        try:
            names, out = list(iobinding.targets), iobinding.destinations
            iobinding.receive(self._run(names, iobinding.inputs, run_options, out=out))
        except InputError as error:
            raise BadCallError(*error.args) from None

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._outputs_meta)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [HOST] * len(self._inputs_meta)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again, if these providers mean other back ends."""
        with as_onnx_runtime_errors:
            options = self._options_for(providers, provider_options)
            if options.backends != self.model.options.backends:
                self._load(options)

    def enable_fallback(self) -> None:
        """If a device fails during a run, the session moves to the CPU. This is the default."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """An empty file name, since a session that would write a profile is refused."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """An empty list. Foveal keeps tuning results of its own kind, in its cache."""
        return []

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Does nothing, as on ONNX Runtime's CPU provider."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Does nothing, since no run captures a graph."""

    set_tuning_results = MissingFeature(errors.NotImplemented, "use foveal.tune").function(
        "set_tuning_results"
    )
    get_provider_graph_assignment_info = ASSIGNMENT.function("get_provider_graph_assignment_info")
    run_with_ortvaluevector = NATIVE_VALUES.function("run_with_ortvaluevector")
