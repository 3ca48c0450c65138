"""Writes ONNX graphs a node at a time, and traces them without compiling."""

import numpy as np
import onnx
from formats.onnx_models import declared, graph_model, onnx_runtime
from onnx import helper

import foveal as fv
from foveal.core.dtypes import as_dtype
from foveal.core.types import TensorType
from foveal.formats.onnx import import_onnx
from foveal.graph.graph import Graph, Value


class Builder:
    """An operand is the name of a tensor, an array for a constant, or `None` if left out."""

    def __init__(self, opset=21):
        self._nodes, self._constants, self._inputs, self._opset = [], {}, {}, opset

    @property
    def inputs(self):
        return list(self._inputs.values())

    def input(self, array):
        self._inputs[name := f"x{len(self._inputs)}"] = np.asarray(array)
        return name

    def __call__(self, operator, *operands, outputs=1, **attributes):
        domain, _, kind = operator.rpartition(".")
        names = [f"y{len(self._nodes)}.{number}" for number in range(outputs)]
        inputs = [self._name(operand) for operand in operands]
        self._nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self._constants[name := f"c{len(self._constants)}"] = np.asarray(operand)
        return name

    def model(self, outputs):
        """The model's bytes. `outputs` has an example of each, or `None` to leave it untyped."""
        inputs = [declared(name, array) for name, array in self._inputs.items()]
        results = [
            onnx.ValueInfoProto(name=name) if example is None else declared(name, example)
            for name, example in outputs.items()
        ]
        model = graph_model(self._nodes, inputs, results, self._constants, self._opset)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model.SerializeToString()

    def finish(self, *outputs):
        """The model's bytes, and what ONNX Runtime makes of its inputs."""
        expected = onnx_runtime(self.model(dict.fromkeys(outputs)), *self.inputs)
        return self.model(dict(zip(outputs, expected, strict=True))), expected

    def results(self, *outputs):
        """Pairs of Foveal's result and ONNX Runtime's."""
        content, expected = self.finish(*outputs)
        results = fv.load(content).run(self._inputs).values()
        return list(zip(results, expected, strict=True))


def traced_graph(content, *inputs):
    values = [Value(TensorType(x.shape, as_dtype(x.dtype))) for x in inputs]
    return Graph(tuple(values), tuple(import_onnx(content).region.trace(values)))


def random_codes(random, dtype, *shape, bits=8):
    """Weights of 7 bits keep ONNX Runtime's AVX2 kernels from saturating."""
    lowest = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    return random.integers(lowest, lowest + 2**bits, shape).astype(dtype)


def assert_within_steps(result, expected, steps):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert np.abs(result.astype(int) - expected).max() <= steps
