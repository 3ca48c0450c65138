"""A loaded network, with a program for each set of input shapes that it has met."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from foveal.core.dtypes import Array, as_array, as_dtype
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.core.types import TensorSpec, TensorType
from foveal.graph.build import as_value
from foveal.graph.graph import Graph, Value
from foveal.graph.network import Network
from foveal.graph.tracing import Traced
from foveal.runtime.options import Options
from foveal.runtime.plan import Plan
from foveal.runtime.program import Program
from foveal.runtime.specialisations import Specialisations

Shapes = tuple[tuple[int, ...], ...]


class Model:
    """A network, ready to run. `foveal.load` makes one."""

    def __init__(self, network: Network, options: Options) -> None:
        self._network, self._options = network, options
        self.inputs: list[TensorSpec] = list(network.inputs.values())
        self.outputs: list[TensorSpec] = [spec for _, spec in network.outputs]
        self._programs: Specialisations[Program] = Specialisations()
        if not any(None in spec.shape for spec in self.inputs):
            self._program_for(())

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the file's order, for inputs by name."""
        results = self._evaluate(self._in_order(inputs))
        return {spec.name: result for spec, result in zip(self.outputs, results, strict=True)}

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of several. Inside `jit`, the model joins the traced graph."""
        results = self._evaluate(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def explain(self, *examples: Any) -> Plan:
        """The kernels that would run. A model without fixed shapes needs example inputs."""
        return self._program_for(examples).plan

    def compile(self, *examples: Any) -> None:
        """Compiles now, which otherwise happens on the first run with these shapes."""
        self._program_for(examples).compile()

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        names = [spec.name for spec in self.inputs]
        if not isinstance(inputs, Mapping):
            raise InputError(f"run takes a dict with the keys {names}")
        if set(inputs) != set(names):
            raise InputError(f"the model's inputs are {names}, not {list(inputs)}")
        return [inputs[name] for name in names]

    def _evaluate(self, inputs: Sequence[Any]) -> Sequence[Any]:
        checked = self._checked(inputs)
        if any(isinstance(each, Traced) for each in checked):
            return [Traced(v) for v in self._network.trace([as_value(each) for each in checked])]
        return self._program(tuple([array.shape for array in checked])).run(checked)

    def _checked(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self.inputs):
            names = [spec.name for spec in self.inputs]
            raise InputError(f"the model takes {len(names)} inputs, {names}, not {len(inputs)}")
        return [_checked_input(spec, each) for spec, each in zip(self.inputs, inputs, strict=True)]

    def _program_for(self, examples: Sequence[Any]) -> Program:
        if len(examples) == 1 and isinstance(examples[0], Mapping):
            examples = self._in_order(examples[0])
        if examples:
            return self._program(tuple(each.shape for each in self._checked(examples)))
        for spec in self.inputs:
            if None in spec.shape:
                raise InputError(f"input {spec.name!r} is {spec}, so give example inputs")
        return self._program(tuple(tuple(n or 0 for n in spec.shape) for spec in self.inputs))

    def _program(self, shapes: Shapes) -> Program:
        def specialise() -> Program:
            inputs = tuple(
                Value(TensorType(shape, as_dtype(spec.dtype), spec.quantization))
                for spec, shape in zip(self.inputs, shapes, strict=True)
            )
            return Program(Graph(inputs, tuple(self._network.trace(inputs))), self._options)

        return self._programs.find(shapes) or self._programs.make(shapes, specialise)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name!r}: {spec}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"Model({inputs} -> {outputs})"


def _checked_input(spec: TensorSpec, given: Any) -> Array | Traced:
    """Nothing is converted: codes and real values of the wrong type would run, and be wrong."""
    holder = given.value if isinstance(given, Traced) else given
    stated = holder.quantization if isinstance(holder, Quantized | Value) else None
    if stated not in (None, spec.quantization):
        expected = spec.quantization or "no quantization"
        raise InputError(f"input {spec.name!r} has {expected}, not {stated}")
    tensor: Array | Traced = given.codes if isinstance(given, Quantized) else given
    if not isinstance(tensor, Traced):
        tensor = as_array(f"input {spec.name!r}", tensor)
    if tensor.dtype.newbyteorder("=") != spec.dtype or not spec.admits(tensor.shape):
        found = TensorSpec(spec.name, tensor.shape, tensor.dtype)
        raise InputError(f"input {spec.name!r} must be {spec}, not {found}")
    return tensor
