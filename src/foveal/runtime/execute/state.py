"""`State`: a model's variables, which stay where kernels use them and are updated in place."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.device_array import AnyArray, DeviceArray, Memory, assign, copy_to, overlapping
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.interrupts import off_main_thread
from foveal.runtime.execute.executor import Executor, Finish
from foveal.runtime.execute.wiring import run_segments

FEWEST_BYTES_IN_PLACE = 2**18
"""The least that is worth updating in place. To copy less is quicker than to hold Ctrl-C off."""


class _Variable(NamedTuple):
    """A variable in one run."""

    number: int
    """Its place among the results."""
    old: AnyArray
    home: Memory | None
    """The memory that the run leaves it in."""
    is_in_place: bool
    """Whether the run may write over `old`."""


class State:
    """The arrays that one run of a model leaves for the next. Runs take turns.

    A run changes all of them or none. It writes new arrays, which replace the old in one step. Or,
    once no index can be out of range, it updates them in place where Ctrl-C cannot stop it.
    """

    def __init__(self, initial: Sequence[Array]) -> None:
        self._initial = [_read_only(each) for each in initial]
        self._arrays: Sequence[Any] = self._initial
        self._running = threading.Lock()

    @property
    def arrays(self) -> Sequence[AnyArray]:
        """The variables themselves, wherever they are."""
        return self._arrays

    def reset(self) -> None:
        with self._running:
            self._arrays = self._initial

    def adopt(self, arrays: Mapping[int, AnyArray]) -> None:
        """Takes these arrays as the variables of those numbers. Runs may change writable ones."""
        with self._running:
            self._arrays = [arrays.get(number, own) for number, own in enumerate(self._arrays)]

    def snapshot(self) -> list[Array]:
        """The variables as they are now, in arrays on the host that no run changes."""
        with delaying_forks(), self._running:
            return [np.array(each) if _is_own(each) else each for each in self._arrays]

    def advance(
        self, run: Callable[[Sequence[Any], Finish], list[Any]], out: Sequence[Any] | None
    ) -> list[Any]:
        """The outputs of `run`, which is given the variables and the way to run its last program.

        The results of that program are the outputs, and then the next variables. Each output that
        has an array in `out` is also copied there.
        """

        def finish_into(executor: Executor, inputs: Sequence[Any]) -> list[Any]:
            assert out is not None
            executor.check_destinations([*out, *[None] * len(self._initial)])
            outputs = self._finish(executor, inputs)
            for target, output in zip(out, outputs, strict=True):
                if target is not None:
                    assign(target, output)
            return outputs

        with delaying_forks(), self._running:
            return run(self._arrays, self._finish if out is None else finish_into)

    def _finish(self, executor: Executor, inputs: Sequence[Any]) -> list[Any]:
        for each in inputs:
            if isinstance(each, DeviceArray):
                each.settle()
        arrays = executor.wiring.readable(inputs, executor.device)
        variables = self._variables(executor, arrays)
        in_place = _worth_updating(variables, arrays)
        given: dict[int, Any] = dict(in_place)
        for slot, (number, old, home, _) in variables.items():
            if not home or slot in in_place:
                continue
            if slot >= len(inputs):
                given[slot] = DeviceArray(home, executor.results[number][1], old.dtype)
            elif _memory_of(old) is not home:
                arrays[slot] = copy_to(home, old)
        arrays += executor.allocate(len(inputs), given)
        segments, checked = executor.wiring.segments, executor.wiring.checked_before
        if checked:
            run_segments(segments[:checked], arrays)
            executor.check_indices(arrays)

        def commit() -> list[Any]:
            run_segments(segments[checked:], arrays)
            results = list(_results_of(executor, arrays, variables))
            first = len(results) - len(self._initial)
            self._arrays = results[first:]
            return results[:first]

        return (off_main_thread(commit) if in_place else commit)()

    def _variables(self, executor: Executor, inputs: Sequence[Any]) -> dict[int, _Variable]:
        """The variables that keep one of the run's arrays without a copy, by its slot."""
        wiring, variables = executor.wiring, dict[int, _Variable]()
        places = {id(each): slot for slot, each in enumerate(inputs)}
        early = {slot for each in wiring.segments[: wiring.checked_before] for slot in each.writes}
        for number, old in enumerate(self._arrays, len(executor.results) - len(self._initial)):
            slot = executor.results[number][0]
            if not isinstance(slot, int) or (slot < len(inputs) and inputs[slot] is not old):
                continue
            home = executor.device or wiring.homes.get(slot)
            is_given = (places.get(id(old)), slot) in wiring.aliases and slot not in early
            is_in_place = is_given and _is_own(old) and _memory_of(old) is home
            variables.setdefault(slot, _Variable(number, old, home, is_in_place))
        return variables


def _worth_updating(
    variables: Mapping[int, _Variable], inputs: Sequence[Any]
) -> dict[int, AnyArray]:
    """The arrays to update in place, by the slots of their results.

    A loop on the host may have handed on a view of one, which is then a second input.
    """
    donors = {slot: each.old for slot, each in variables.items() if each.is_in_place}
    if sum(each.nbytes for each in donors.values()) < FEWEST_BYTES_IN_PLACE:
        return {}
    uses = Counter(number for number, _ in overlapping([*donors.values()], inputs))
    return {slot: old for number, (slot, old) in enumerate(donors.items()) if uses[number] == 1}


def _results_of(
    executor: Executor, arrays: Sequence[Any], variables: Mapping[int, _Variable]
) -> Iterator[Any]:
    """A run's results. An output that is also a variable is the one to be copied."""
    for number, (source, shape, is_own) in enumerate(executor.results):
        if isinstance(source, int):
            held = arrays[source]
            is_kept = variables[source].number == number if source in variables else is_own
        else:
            held, is_kept = source, False
        yield (held if is_kept else copy_to(executor.device, held)).reshape(shape)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _is_own(array: AnyArray) -> bool:
    """Whether a run made the array, so that nothing but the state holds it."""
    return isinstance(array, DeviceArray) or array.flags.writeable


def _memory_of(array: AnyArray) -> Memory | None:
    return array.memory if isinstance(array, DeviceArray) else None
