"""ONNX's standard back end interface. Pass this module to `onnx.backend.test.BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import onnx
from onnx import helper, shape_inference
from onnx.backend.base import BackendRep, namedtupledict

from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError, InputError, ModelError
from foveal.loading import load
from foveal.runtime.api.model import Model
from foveal.runtime.options import OptionArguments

__all__ = ["PreparedModel", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """A `foveal.Model` behind the interface of ONNX's `BackendRep`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", [spec.name for spec in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. An output is found by its position or its name."""
        if kwargs:
            raise InputError(f"give options to prepare, not to run: {', '.join(kwargs)}")
        if isinstance(inputs, Mapping):
            by_name = self.model.run(inputs)
            return self._outputs(*(by_name[spec.name] for spec in self.model.outputs))
        results = self.model(*inputs) if isinstance(inputs, Sequence) else self.model(inputs)
        return self._outputs(*results) if isinstance(results, tuple) else self._outputs(results)


def supports_device(device: str) -> bool:
    """Whether it is the CPU. ONNX has no name for an OpenCL device: `backends` chooses one."""
    return device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", **options: Unpack[OptionArguments]
) -> PreparedModel:
    if not supports_device(device):
        raise DeviceError(f'there is no device {device!r}; for a GPU, give backends="opencl"')
    return PreparedModel(load(model.SerializeToString(), **options))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Unpack[OptionArguments]
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Array],
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
    opset_version: int | None = None,
    **options: Unpack[OptionArguments],
) -> tuple[Any, ...]:
    """Runs one node as a model of its own. `inputs` has an array for each input that it names.

    `outputs_info` has the type and shape of each output, which ONNX can infer for its own nodes.
    """
    read, made = ([name for name in names if name] for names in (node.input, node.output))
    if len(inputs) != len(read):
        raise InputError(f"the node takes {len(read)} inputs, {read}, not {len(inputs)}")
    if outputs_info is not None and len(outputs_info) != len(made):
        raise InputError(f"outputs_info must describe {len(made)} outputs, {made}")
    feed = dict(zip(read, map(np.asarray, inputs), strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [_declared(name, array.dtype, array.shape) for name, array in feed.items()],
        [
            _declared(name, *outputs_info[place])
            if outputs_info
            else onnx.ValueInfoProto(name=name)
            for place, name in enumerate(made)
        ],
    )
    versions = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    try:
        model = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
    except shape_inference.InferenceError as error:
        raise ModelError(str(error)) from None
    return run_model(model, feed, device, **options)


def _declared(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)
