"""A loaded network, with a program for each set of input shapes that it has met."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray, copy_to
from foveal.core.dtypes import Array, as_array
from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.core.foreign import StandIn
from foveal.core.quantization import Quantized
from foveal.core.types import TensorSpec
from foveal.graph.build import as_value
from foveal.graph.decisions import Undecided
from foveal.graph.graph import Value
from foveal.graph.network import Network
from foveal.graph.tracing import Traced
from foveal.runtime.devices import home_of
from foveal.runtime.options import Options
from foveal.runtime.plan import Plan
from foveal.runtime.profile import Profile
from foveal.runtime.program import Program
from foveal.runtime.runner import Part, Runner, Signature, signature_of


class Model:
    """A network, ready to run. `foveal.load` makes one."""

    def __init__(
        self,
        network: Network,
        options: Options,
        reload: Callable[[Options], Model] | None = None,
    ) -> None:
        """`reload` makes the model again from its source, and is what a pickle holds."""
        self._options, self._reload = options, reload
        self._network = network
        self._runner_for = functools.cache(
            lambda home: Runner(network.block, options.for_arrays_in(home))
        )
        self._runner = self._runner_for(None)
        self.inputs: list[TensorSpec] = list(network.inputs.values())
        self.outputs: list[TensorSpec] = [spec for _, spec in network.outputs]
        self._state: list[Array] = []
        self._updating = threading.Lock()
        self.reset_state()
        if not any(None in spec.shape for spec in self.inputs):
            # With every shape fixed by the file, only the file can be at fault.
            part = self._runner.first_part(self._fixed_signature(), ModelError)
            if not part.pause:
                self.outputs = [
                    dataclasses.replace(spec, shape=found.shape, dtype=found.dtype.numpy)
                    for spec, found in zip(self.outputs, part.result_types, strict=False)
                ]

    @property
    def network(self) -> Network:
        """As its importer gave it."""
        return self._network

    @property
    def options(self) -> Options:
        return self._options

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, in the file's order, for inputs by name."""
        results = self._evaluate(self._in_order(inputs))
        return {spec.name: result for spec, result in zip(self.outputs, results, strict=True)}

    def __call__(self, *inputs: Any) -> Any:
        """The output, or a tuple of several. Inside `jit`, the model joins the traced graph."""
        results = self._evaluate(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def explain(self, *examples: Any) -> Plan:
        """The kernels that would run. It takes example inputs, unless all shapes are fixed."""
        plans = [program.plan for program in self.programs(*examples)]
        if len(plans) == 1:
            return plans[0]
        return Plan(
            [kernel for plan in plans for kernel in plan.kernels],
            [refusal for plan in plans for refusal in plan.refusals],
        )

    def profile(self, *examples: Any) -> Profile:
        """Times each kernel. It takes example inputs, unless all shapes are fixed."""
        programs, inputs = self.programs(*examples), self._examples(examples)
        if len(programs) == 1 and inputs and not self._first_part(inputs).pause:
            return programs[0].profile(inputs)
        return Profile([kernel for each in programs for kernel in each.profile().kernels])

    def compile(self, *examples: Any) -> None:
        """Compiles now, which otherwise happens on the first run with these shapes."""
        for program in self.programs(*examples):
            program.compile()

    def reset_state(self) -> None:
        """Returns the model's variables, such as an LSTM's cell, to what they were when loaded."""
        with self._updating:
            self._state = [variable.initial.data for variable in self._network.state.values()]

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        names = [spec.name for spec in self.inputs]
        if not isinstance(inputs, Mapping):
            raise InputError(f"run takes a dict with the keys {names}")
        if set(inputs) != set(names):
            raise InputError(f"the model's inputs are {names}, not {list(inputs)}")
        return [inputs[name] for name in names]

    def _evaluate(self, inputs: Sequence[Any]) -> Sequence[Any]:
        checked = self._checked(inputs)
        if not any(isinstance(each, StandIn) for each in checked):
            return self._run_on_host_arrays(checked)
        if any(isinstance(each, Traced) for each in checked):
            return [Traced(v) for v in self._trace([as_value(each) for each in checked])]
        part = self._first_part([*checked, *self._state])
        if not (part.pause or self._state):
            return part.program.run(checked)
        home, results = home_of(checked), self._run_on_host_arrays(list(map(np.asarray, checked)))
        return [copy_to(home, result) for result in results]

    def _first_part(self, inputs: Sequence[Any]) -> Part:
        """Values that decide what runs next, and variables, are kept on the host."""
        signature = signature_of(inputs)
        part = self._runner_for(None if self._state else home_of(inputs)).first_part(signature)
        return self._runner.first_part(signature) if part.pause else part

    def _run_on_host_arrays(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            if not self._state:
                return self._runner.run(inputs)
            with self._updating:
                results = self._runner.run([*inputs, *self._state])
                self._state = results[len(self.outputs) :]
        except MemoryError:
            raise DeviceError("the model needs more memory than there is") from None
        return results[: len(self.outputs)]

    def _checked(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self.inputs):
            names = [spec.name for spec in self.inputs]
            raise InputError(f"the model takes {len(names)} inputs, {names}, not {len(inputs)}")
        return [_checked_input(spec, each) for spec, each in zip(self.inputs, inputs, strict=True)]

    def _trace(self, inputs: Sequence[Value]) -> list[Value]:
        if self._network.state:
            raise UnsupportedError("a model that keeps state cannot be called inside jit")
        try:
            return self._network.block.trace(inputs)
        except Undecided as need:
            raise UnsupportedError(
                f"inside jit, a model must be one graph; call this one outside it: {need}"
            ) from None

    def _examples(self, examples: Sequence[Any]) -> list[Any] | None:
        if len(examples) == 1 and isinstance(examples[0], Mapping):
            examples = self._in_order(examples[0])
        return [*self._checked(examples), *self._state] if examples else None

    def programs(self, *examples: Any) -> list[Program]:
        """Where values decide which programs these are, the examples are run to find out."""
        inputs = self._examples(examples)
        part = (
            self._first_part(inputs) if inputs else self._runner.first_part(self._fixed_signature())
        )
        if not part.pause:
            return [part.program]
        if not inputs and self.inputs:
            raise InputError(f"{part.pause.layer.label}: {part.pause.need}, so give example inputs")
        programs: dict[Program, None] = {}
        self._runner.run(list(map(np.asarray, inputs or self._state)), programs.setdefault)
        return list(programs)

    def forget_programs(self) -> None:
        """The next run plans again."""
        self._runner_for.cache_clear()
        self._runner = self._runner_for(None)

    def _fixed_signature(self) -> Signature:
        for spec in self.inputs:
            if None in spec.shape:
                raise InputError(f"input {spec.name!r} is {spec}, so give example inputs")
        fixed = [(tuple(n or 0 for n in spec.shape), spec.dtype) for spec in self.inputs]
        return (*fixed, *signature_of(self._state))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reload is None:
            raise TypeError("only a model that came from foveal.load can be pickled")
        return self._reload, (self._options,), {"_state": self._state}

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name!r}: {spec}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"Model({inputs} -> {outputs})"


def _checked_input(spec: TensorSpec, given: Any) -> Array | Traced | DeviceArray:
    """Nothing is converted: codes and real values of the wrong type would run, and be wrong."""
    holder = given.value if isinstance(given, Traced) else given
    stated = holder.quantization if isinstance(holder, Quantized | Value) else None
    if stated not in (None, spec.quantization):
        expected = spec.quantization or "no quantization"
        raise InputError(f"input {spec.name!r} has {expected}, not {stated}")
    tensor: Array | Traced | DeviceArray = given.codes if isinstance(given, Quantized) else given
    if not isinstance(tensor, Traced | DeviceArray):
        tensor = as_array(f"input {spec.name!r}", tensor)
    if tensor.dtype.newbyteorder("=") != spec.dtype or not spec.admits(tensor.shape):
        found = TensorSpec(spec.name, tensor.shape, tensor.dtype)
        raise InputError(f"input {spec.name!r} must be {spec}, not {found}")
    return tensor
