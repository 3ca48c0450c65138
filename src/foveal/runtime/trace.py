"""A function's program for one call signature, and how its results are handed back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.foreign import borrowed
from foveal.core.forks import delaying_forks
from foveal.graph.deferred import Deferred
from foveal.runtime.executor import Executor
from foveal.runtime.options import Options
from foveal.runtime.plan import Kernel, Plan
from foveal.runtime.recording import Recording
from foveal.runtime.results import Returned, filled
from foveal.runtime.structure import leaves_of
from foveal.runtime.warm import WarmProgram

if TYPE_CHECKING:
    from foveal.backends.cpu.steps import NativeCall
    from foveal.graph.layers import Patterns
    from foveal.runtime.program import Program


class Planned(NamedTuple):
    program: Program
    summary: Any = None


def program_of(recording: Recording, options: Options, patterns: Patterns | None) -> Program:
    from foveal.runtime.auto import program_for

    with options.limits.in_force():
        return program_for(recording.graph(), options, patterns)


class Trace:
    def __init__(self, program: WarmProgram[Planned], results: Any, room: int) -> None:
        """`results` and `room` are those of its recording."""
        self.program, self._results, self.room = program, results, room
        self._deferred = [leaf for leaf in leaves_of(results) if isinstance(leaf, Deferred)]
        self._is_one_array = _is_plain(results)
        self._is_flat = type(results) is tuple and all(map(_is_plain, results))
        self._executor: Executor | None = None
        self.native_call: NativeCall | None = None
        """Once it has run, it may have one if its results are the program's arrays as they are."""

    @property
    def plan(self) -> Plan:
        plan = self.program.traced().program.plan
        tails = [Kernel("host", "NumPy", (each.name,), each.task, "") for each in self._deferred]
        return Plan([*plan.kernels, *tails], plan.refusals)

    def _compile(self) -> Executor:
        with delaying_forks():
            executor = self.program.compile()
            if self._is_one_array or self._is_flat:
                self.native_call = executor.native_call()
            self._executor = executor
        return executor

    def run(self, arrays: Sequence[Array], out: Any) -> Any:
        program = self._executor or self._compile()
        if out is None:
            results = program.run(arrays)
        elif self._deferred:
            raise InputError("out= cannot hold a result that the host finishes, such as a list")
        else:
            results = program.run_into(arrays, [out] if type(out) is np.ndarray else _targets(out))
        if self._is_one_array:
            return results[0]
        if self._is_flat:
            return tuple(results)
        return filled(self._results, iter(results))


def _targets(out: Any) -> list[Any]:
    return [borrowed(each, "out") for each in (out if isinstance(out, tuple | list) else [out])]


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, Returned) and not leaf.quantization
