"""Gives each node to the first back end that will take it, and fuses what lands together."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foveal.backends.protocol import (
    AnyBackend,
    FusesBlocks,
    FusesComposites,
    HasMemory,
    Refused,
    Schedule,
)
from foveal.backends.registry import open_backend
from foveal.core.errors import DeviceError, UnsupportedError
from foveal.core.limits import require_room
from foveal.graph.fusion.attention import attention_layers
from foveal.graph.fusion.bodies import Bodies, chain_binding
from foveal.graph.fusion.chains import reason_to_cut
from foveal.graph.fusion.compositions import compose_chain, compose_layers
from foveal.graph.fusion.group import Group
from foveal.graph.fusion.images import image_nodes
from foveal.graph.fusion.partition import FusedBlock, fuse
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.index import as_size
from foveal.ir.shapes import ShapeSpace
from foveal.ir.traverse import is_computed
from foveal.runtime.compile.crossings import in_long_runs, islands, repays_its_copies
from foveal.runtime.options import HOST, Options
from foveal.runtime.reports.plan import Refusal

_FALLBACKS = (HOST, "reference")
_TOO_SMALL = "it has too little work to repay the copies to the device and back"
_WAITS = "{} belongs to a later pass"


@dataclass(frozen=True)
class PlacedGroup:
    """A fused group, with the back end that takes it and the schedule that this chose."""

    backend: AnyBackend
    group: Group
    schedule: Schedule
    cut: str | None
    """Why a chain of image operators ends here."""


@dataclass(frozen=True)
class Placement:
    """A graph's groups in the order in which they run, and what the back ends refused."""

    steps: Sequence[PlacedGroup]
    refusals: Sequence[Refusal]
    storage: Mapping[Value, Value]
    """For the result of each view, the value that holds its bytes."""


class _BackendCandidates:
    """The back ends to ask, in order. A fallback is not even opened until something needs it."""

    def __init__(self, options: Options) -> None:
        self._threads = options.thread_count
        self._names = list(dict.fromkeys(options.backends + _FALLBACKS * options.fallback))
        self._absent: dict[str, DeviceError] = {}
        for name in options.backends:
            try:
                open_backend(name, self._threads)
            except DeviceError as error:
                self._absent[name] = error
        if len(self._absent) == len(options.backends):
            raise self._absent[options.backends[0]]
        for name, absence in self._absent.items():
            warnings.warn(f"the {name} back end is passed over: {absence}", stacklevel=2)

    def verdict(self, node: Node, *, is_in_chain: bool) -> tuple[AnyBackend | None, list[Refusal]]:
        """The first back end that takes the node, and why those before it did not."""
        group, refusals = _alone_in_a_chain(node) if is_in_chain else Group.alone(node), []
        for name in self._names:
            if name in self._absent:
                refusals.append(Refusal(node.operator.name, name, str(self._absent[name])))
                continue
            backend = open_backend(name, self._threads)
            if not isinstance(answer := backend.plan(group), Refused):
                return backend, refusals
            refusals.append(Refusal(node.operator.name, backend.name, answer.reason))
        return None, refusals


def place(graph: Graph, options: Options, space: ShapeSpace, bodies: Bodies) -> Placement:
    """Assigns a back end to each node, fuses the nodes into groups, and schedules each."""
    images = image_nodes(graph)
    assigned, refusals = _choose_backends(graph, images, _BackendCandidates(options))
    if options.fallback:
        refusals += _move_tiny_islands_to_host(graph, images, assigned, options)
    storage: dict[Value, Value] = {}
    computed = []

    def is_wanted(block: FusedBlock) -> bool:
        backend = assigned[block.window]
        return isinstance(backend, FusesBlocks) and backend.fuses(block)

    named = {backend.name: backend for backend in assigned.values()}
    fusing = {name for name, backend in named.items() if isinstance(backend, FusesComposites)}
    fused = fuse(graph, images, assigned, is_wanted, lambda node: assigned[node].name in fusing)
    attending = {layer.root for layer in attention_layers(graph)}
    for nodes in in_long_runs(fused, assigned):
        if attending.isdisjoint(nodes):
            _require_room(nodes)
        if all(_is_view(node, images) for node in nodes):
            source = nodes[0].inputs[0]
            storage[nodes[-1].output] = storage.get(source, source)
        else:
            computed.append(nodes)

    def is_computed_from(node: Node) -> bool:
        """Whether a kernel follows from it. A view that only leads to results has none."""
        return not _is_view(node, images) or any(map(is_computed_from, graph.successors(node)))

    def schedule(group: Group) -> Iterator[PlacedGroup]:
        """The group with its schedule, or each node alone if the back end refuses the whole."""
        nodes, backend = group.nodes, assigned[group.nodes[0]]
        answer = backend.plan(group)
        if isinstance(answer, Refused):
            assert len(nodes) > 1, f"{backend.name} went back on its word: {answer.reason}"
            for single in _groups(
                graph, [[node] for node in nodes], images, storage, space, Bodies()
            ):
                if attending.isdisjoint(single.nodes):
                    _require_room(single.nodes)
                yield from schedule(single)
            return
        if not attending.isdisjoint(nodes):
            _require_room_for_attention(group, backend)
        cuts = (
            reason_to_cut(value, reader, images, assigned) or _WAITS.format(reader.operator.name)
            for value, reader in (_leaving(graph, nodes) if images else ())
            if (nodes[0] in images or reader in images) and is_computed_from(reader)
        )
        yield PlacedGroup(backend, group, answer, next(cuts, None))

    groups = _groups(graph, computed, images, storage, space, bodies)
    return Placement([step for group in groups for step in schedule(group)], refusals, storage)


def _require_room(nodes: Sequence[Node]) -> None:
    """Checks the sizes of nodes that might have held unstored scores, but do not."""
    for node in nodes:
        node.definition.require_room()


def _require_room_for_attention(group: Group, backend: AnyBackend) -> None:
    """Checks the sizes of a group's tensors, apart from those that its back end never stores."""
    unstored = backend.unstored(group) if isinstance(backend, FusesComposites) else ()
    for tensor in group.body.tensors:
        if is_computed(tensor) and tensor not in unstored:
            shape: list[Any] = [as_size(group.formula(extent)) for extent in tensor.shape]
            require_room(shape, tensor.dtype.size)


def _groups(
    graph: Graph,
    members: Sequence[Sequence[Node]],
    images: Collection[Node],
    storage: Mapping[Value, Value],
    space: ShapeSpace,
    bodies: Bodies,
) -> Iterator[Group]:
    """A `Group` for each list of nodes, with its body and the results that it must store."""

    def stored(nodes: Sequence[Node]) -> list[Value]:
        leaving = {value for value, _ in _leaving(graph, nodes)}
        return [v for node in nodes for v in node.outputs if v in leaving or v in graph.returned]

    with_outputs = [(nodes, stored(nodes)) for nodes in members]
    chains = {
        nodes[0]: compose_chain(nodes, outputs)
        for nodes, outputs in with_outputs
        if nodes[0] in images
    }
    layers = compose_layers([each for each in with_outputs if each[0][0] not in images], space)
    bindings, dimensions = iter(bodies.applied_to(layers)), tuple(space.dimensions)
    for nodes, outputs in with_outputs:
        binding = chain_binding(chains[nodes[0]]) if nodes[0] in images else next(bindings)
        yield Group(nodes, outputs, binding, storage, dimensions)


def _alone_in_a_chain(node: Node) -> Group:
    return Group([node], node.outputs, chain_binding(compose_chain([node], node.outputs)), {})


def _leaving(graph: Graph, nodes: Sequence[Node]) -> list[tuple[Value, Node]]:
    """Each read of these nodes' results by some other node."""
    members, made = set(nodes), (value for node in nodes for value in node.outputs)
    return [
        (v, reader) for v in made for reader in graph.readers.get(v, ()) if reader not in members
    ]


def _is_view(node: Node, images: Collection[Node]) -> bool:
    return node not in images and node.access.is_view


def _choose_backends(
    graph: Graph, images: Collection[Node], candidates: _BackendCandidates
) -> tuple[dict[Node, AnyBackend], list[Refusal]]:
    """The back end of each node, and the refusals on the way. It raises if one has none."""
    assigned: dict[Node, AnyBackend] = {}
    refusals: list[Refusal] = []
    unplaced: list[Refusal] = []
    verdicts: dict[object, tuple[AnyBackend | None, list[Refusal]]] = {}
    for node in graph.nodes:
        # Nodes of one definition look the same to a back end, unless it reads their constants.
        question = node.definition, node in images, *[v.is_constant and v for v in node.inputs]
        if question not in verdicts:
            verdicts[question] = candidates.verdict(node, is_in_chain=node in images)
        backend, own = verdicts[question]
        if backend:
            assigned[node] = backend
        (refusals if backend else unplaced).extend(own)
    if unplaced:
        listed = "; ".join(dict.fromkeys(map(str, unplaced)))
        raise UnsupportedError(f"with fallback=False, no back end takes these: {listed}")
    return assigned, refusals


def _move_tiny_islands_to_host(
    graph: Graph, images: Collection[Node], assigned: dict[Node, AnyBackend], options: Options
) -> list[Refusal]:
    """Reassigns the islands on a device that have too little work to repay their copies.

    A graph that the device takes whole has no island, however small it is.
    """
    refusals: list[Refusal] = []
    named = {backend.name: backend for backend in assigned.values()}
    devices = {name for name, backend in named.items() if isinstance(backend, HasMemory)}
    for island in islands(graph, {node for node in assigned if assigned[node].name in devices}):
        # One placement of a chain of image operators serves images of every size.
        if any(node in images for node in island) or repays_its_copies(graph, island):
            continue
        host = open_backend(HOST, options.thread_count)
        answers = (host.plan(Group.alone(node)) for node in island)
        if not any(isinstance(answer, Refused) for answer in answers):
            refusals += [Refusal(n.operator.name, assigned[n].name, _TOO_SMALL) for n in island]
            assigned.update(dict.fromkeys(island, host))
    return refusals
