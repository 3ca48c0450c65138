"""Orders a program's groups so that updates can be made in place, and cuts them into segments."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from foveal.graph.definition.body import Body
from foveal.graph.fusion.group import Group
from foveal.graph.graph import Value
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import postorder
from foveal.ir.updates import Update, storage_of
from foveal.runtime.compile.placement import PlacedGroup


def ordered_for_updates(
    steps: Sequence[PlacedGroup], inputs: Collection[Value], checks: Collection[Value]
) -> list[list[PlacedGroup]]:
    """The groups of each segment, which are consecutive ones on one back end.

    An update follows the other readers of its donor where it can. If any donor is one of the
    `inputs`, the `checks` are computed in segments of their own, before all else.
    """
    donors = {s.group: found for s in steps if (found := _donors_of(s.group))}
    if not donors:
        return _by_backend(steps)
    phases = [steps]
    if checks and any(value in inputs for values in donors.values() for value in values):
        last = (s.group for s in steps if any(v in checks for v in s.group.outputs.values()))
        early = set(postorder(last, _dependencies(steps).__getitem__))
        phases = [
            [s for s in steps if s.group in early],
            [s for s in steps if s.group not in early],
        ]
    return [_readers_first(run, donors) for phase in phases for run in _by_backend(phase)]


def _by_backend(steps: Sequence[PlacedGroup]) -> list[list[PlacedGroup]]:
    return [list(run) for _, run in itertools.groupby(steps, lambda step: step.backend)]


def _donors_of(group: Group) -> list[Value]:
    def find(body: Body = group.body) -> list[Tensor | None]:
        return [storage_of(t.donor) for t in body.tensors if isinstance(t, Update) and t.donor]

    return [group.inputs[t] for t in group.body.remembered(Update, find) if t in group.inputs]


def _dependencies(steps: Sequence[PlacedGroup]) -> dict[Group, list[Group]]:
    """For each group, those among the steps whose results it reads."""
    makers = {value: step.group for step in steps for value in step.group.outputs.values()}
    return {s.group: [makers[v] for v in s.group.inputs.values() if v in makers] for s in steps}


def _readers_first(
    steps: Sequence[PlacedGroup], donors: Mapping[Group, Sequence[Value]]
) -> list[PlacedGroup]:
    """The steps, reordered by each anti-dependence on an update that would close no cycle."""
    awaited, placed = _dependencies(steps), {step.group: step for step in steps}
    readers: dict[Value, list[Group]] = defaultdict(list)
    for group in placed:
        for value in group.inputs.values():
            readers[value].append(group)
    for update in placed:
        for reader in (each for value in donors.get(update, ()) for each in readers[value]):
            if reader is not update and update not in postorder([reader], awaited.__getitem__):
                awaited[update].append(reader)
    return [placed[group] for group in postorder(placed, awaited.__getitem__)]
