"""Tries the candidates of each template on the device, and records the fastest right one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from foveal.backends.device_array import AnyArray, Memory, copy_to
from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.choices import Choices, choices_in
from foveal.backends.gpu.launch import Dialect, GpuLaunch, GroupsTooLargeError, KernelSource
from foveal.backends.gpu.templates import GpuTemplates
from foveal.backends.lowering.schedule import KernelSchedule, dtypes_used
from foveal.backends.profiling.timing import example_type, made_up, medians
from foveal.backends.protocol import Segment, TuningTrial
from foveal.backends.records import Records
from foveal.core.dtypes import FLOAT16, Array
from foveal.core.errors import DeviceError
from foveal.core.types import TensorType
from foveal.graph.fusion.group import Group

LEAST_GAIN = 1.03
"""The speed-up that a candidate needs to win. Less is noise, and the default is better tested."""

_SECONDS_PER_TIMING = 0.01
_SECONDS_BETWEEN_LAUNCHES = 2e-6
_FLOAT32_TOLERANCE, _FLOAT16_TOLERANCE = 1e-4, 4e-3
"""Fractions of a result's largest magnitude by which orders of summation may differ."""

_EXAMPLES = 2
"""How many inputs check a candidate. Stale memory may be right for one, but not for two."""


class GpuExecutable(Protocol):
    """A built segment, as the tuner runs and times it on device arrays."""

    def __call__(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None: ...

    def time_kernels(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> list[float]:
        """Runs once, and returns the seconds of each kernel."""


class GpuBackend(Protocol):
    """What the tuner asks of a back end that uses these templates."""

    @property
    def capabilities(self) -> Capabilities: ...
    @property
    def dialect(self) -> Dialect: ...
    @property
    def memory(self) -> Memory: ...

    def build(self, segment: Segment[KernelSchedule[GpuLaunch]]) -> GpuExecutable:
        """The executable for exactly these schedules.

        Raises `GroupsTooLargeError` if a kernel cannot have its work-groups, and `DeviceError` if
        it cannot be built.
        """

    def prebuild(self, sources: Iterable[KernelSource]) -> None:
        """Builds many kernels at once, so that later calls of `build` find them ready."""


def _noise(types: Sequence[TensorType], seed: int) -> list[Array]:
    return [made_up(each, seed * len(types) + number) for number, each in enumerate(types)]


@dataclass(frozen=True)
class Tuner:
    """Times candidates on a back end's device, and writes the winners to `records`."""

    backend: GpuBackend
    records: Records

    @cached_property
    def noise(self) -> Callable[[tuple[TensorType, ...], int], list[Array]]:
        """A source of random arrays. It keeps the latest, as drawing takes longer than a trial."""
        return lru_cache(_EXAMPLES)(_noise)

    def trials(self, groups: Sequence[Group], most_candidates: int) -> Iterator[TuningTrial]:
        """Tries up to `most_candidates` at each site, from the slowest group to the fastest.

        Each trial is recorded before it is yielded, so the caller may stop at any point.
        """
        waiting = self._benches(groups, most_candidates)
        while waiting:
            bench = waiting[-1]
            if not (untried := bench.untried()):
                waiting.pop()
                continue
            site, labels = next(iter(untried.items()))
            outcome = bench.contest(site, labels[0])
            left = {s: len(each) for other in waiting for s, each in other.untried().items()}
            yield TuningTrial(site, *outcome, sum(left.values()))

    def _benches(self, groups: Sequence[Group], most_candidates: int) -> list[_Bench]:
        """A bench for each distinct group with candidates left, the costliest last.

        Equal layers have the same sites, so one stands for all, with the time of all.
        """
        equal: dict[frozenset[str], list[_Bench]] = {}
        for bench in (_Bench(self, group, most_candidates) for group in groups):
            if sites := bench.untried():
                equal.setdefault(frozenset(sites), []).append(bench)
        # One program for them all builds much faster than one each.
        self.backend.prebuild(x.rendered for same in equal.values() for x in same[0].launches)
        ranked = sorted(equal.values(), key=lambda same: len(same) * same[0].seconds)
        return [same[0] for same in ranked]


class _Bench:
    """One group, built with different choices and run on the same examples."""

    def __init__(self, tuner: Tuner, group: Group, most_candidates: int) -> None:
        self._tuner, self._group, self._most = tuner, group, most_candidates
        self._inputs = [v for v in dict.fromkeys(group.inputs.values()) if not v.is_constant]
        self._outputs = list(group.outputs.values())
        is_half = FLOAT16 in dtypes_used(group.body)
        self._tolerance = _FLOAT16_TOLERANCE if is_half else _FLOAT32_TOLERANCE
        self._start(tuner.backend.capabilities)

    def _start(self, capabilities: Capabilities) -> None:
        self._capabilities, self._best = capabilities, choices_in(self._tuner.records)
        self.schedule = self._lowered(self._best)
        self.launches = self.schedule.launches  # Lowering is what makes the sites known.

    def untried(self) -> dict[str, list[str]]:
        """The labels that are left to try at each site.

        A choice at one site can bring up other sites, so this is asked again after each trial.
        """
        entries = self._tuner.records.entries

        def remaining(site: str, labels: list[str]) -> list[str]:
            tried = entries.get(site, {}).get("tried")
            return [
                x for x in labels[1 : self._most] if not isinstance(tried, list) or x not in tried
            ]

        found = {site: remaining(site, labels) for site, labels in self._best.offers.items()}
        return {site: labels for site, labels in found.items() if labels}

    def contest(self, site: str, label: str) -> tuple[float, float, str | None]:
        """Times a candidate against the best so far, and records the outcome.

        Returns the group's seconds before and after, and why the candidate is unfit, if it is.
        """
        entry = self._tuner.records.entries.get(site, {})
        holder, choices = self._built(self.schedule), Choices({**self._best.labels, site: label})
        winner = entry.get("choice", self._best.offers[site][0])
        expected, fault = self._expected, None
        try:
            challenger = self._built(schedule := self._lowered(choices))
            if not all(map(self._agree, self._results(challenger), expected)):
                fault = "its results are wrong"
        except DeviceError as error:
            fault = str(error)
        times = self._seconds(*([holder] if fault else [holder, challenger]))
        if not fault and times[1] * LEAST_GAIN < times[0]:
            # Among many candidates, one is bound to be lucky once.
            times = self._seconds(holder, challenger, over=5 * _SECONDS_PER_TIMING)
        before = after = times[0]
        if not fault and times[1] * LEAST_GAIN < before:
            self._best, self.schedule, winner, after = choices, schedule, label, times[1]
        tried = entry["tried"] if isinstance(entry.get("tried"), list) else []
        self._tuner.records.add(site, {**entry, "choice": winner, "tried": [*tried, label]})
        return before, after, fault

    @property
    def seconds(self) -> float:
        """The group's time, with work-groups as small as a real run would make them."""
        try:
            return self._seconds(self._built(self.schedule))[0]
        except GroupsTooLargeError as error:
            self._start(error.fitted(self._group, self._capabilities))
            return self.seconds

    def _lowered(self, choices: Choices) -> KernelSchedule[GpuLaunch]:
        templates = GpuTemplates(self._capabilities, self._tuner.backend.dialect, choices)
        return KernelSchedule(self._group.body, templates)

    def _built(self, schedule: KernelSchedule[GpuLaunch]) -> GpuExecutable:
        segment = Segment([(self._group, schedule)], self._inputs, self._outputs)
        return self._tuner.backend.build(segment)

    @cached_property
    def _expected(self) -> list[Array]:
        return self._results(self._built(self._lowered(Choices({}))))

    def _results(self, executable: GpuExecutable) -> list[Array]:
        """The outputs for all examples. They start as noise, so an unwritten element shows."""
        results: list[Array] = []
        for seed in range(_EXAMPLES):
            inputs, outputs = self._examples(seed)
            executable(inputs, outputs)
            results += map(np.asarray, outputs)
        return results

    def _examples(self, seed: int) -> tuple[Sequence[AnyArray], Sequence[AnyArray]]:
        types = tuple(example_type(value.type) for value in (*self._inputs, *self._outputs))
        arrays = [copy_to(self._tuner.backend.memory, x) for x in self._tuner.noise(types, seed)]
        return arrays[: len(self._inputs)], arrays[len(self._inputs) :]

    def _agree(self, found: Array, expected: Array) -> bool:
        differs = found.view(bits := f"u{found.itemsize}") != expected.view(bits)
        if expected.dtype.kind != "f" or not differs.any():
            return not differs.any()
        # NumPy is slow on halves.
        wide = expected.astype(np.promote_types(expected.dtype, np.float32))
        most = self._tolerance * float(np.abs(wide[np.isfinite(wide)]).max(initial=0))
        return np.allclose(found[differs], wide[differs], rtol=0, atol=most, equal_nan=True)

    def _seconds(
        self, *executables: GpuExecutable, over: float = _SECONDS_PER_TIMING
    ) -> list[float]:
        """The median time of each. They alternate, so that a change of clock falls on all alike."""
        examples = self._examples(0)

        def seconds(executable: GpuExecutable) -> float:
            return sum(t + _SECONDS_BETWEEN_LAUNCHES for t in executable.time_kernels(*examples))

        return medians(lambda: list(map(seconds, executables)), over)
