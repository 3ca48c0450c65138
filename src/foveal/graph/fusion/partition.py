"""Decides which nodes are computed together, from how each one reads its inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from foveal.graph.fusion.attention import AttentionNodes, attention_layers
from foveal.graph.fusion.chains import chains
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_at_most, certainly_equal, certainly_same_shape, is_symbolic
from foveal.ir.tensor import Concatenation
from foveal.ir.traverse import hinted, postorder
from foveal.ops.nn.elementwise import multiply

MOST_NODES = 48
"""The most in a group. It keeps a kernel quick to compile, and its arguments few for small GPUs."""

MOST_PARTS = 8
"""The most inputs of a concatenation whose producers write straight into it."""

TOLERATED_REUSE = 1.5
"""How often, on average, arithmetic may be repeated in order to move it into its reader."""


@dataclass(eq=False)
class _Cluster:
    """A group in the making. Only the results of `root` are read outside it."""

    root: Node
    members: list[Node]
    reduces: bool
    is_attention: bool = False

    @property
    def is_view(self) -> bool:
        return all(node.access.is_view for node in self.members)


class FusedBlock(NamedTuple):
    """Layers that can be computed together, a few pixels at a time, as in an inverted residual."""

    expansion: Node | None
    """The layer that mixes channels before the window, if there is one."""
    window: Node
    """The spatial filter: depthwise, or dense as in a ResNet's bottleneck."""
    projection: Node
    """The pointwise layer after the window."""

    @property
    def is_depthwise(self) -> bool:
        return _keeps_channels(self.window)


def _keeps_channels(layer: Node) -> bool:
    return layer.reads_channelwise(layer.inputs[0])


def taps_of(layer: Node) -> int:
    """How many elements of a layer's first input each of its results draws on."""
    return layer.loads_of(layer.inputs[0]) // hinted(layer.output.type.size)


def _as_block(layers: Sequence[Node]) -> FusedBlock | None:
    """Two or three consecutive layers as a fused block, if they have its form."""
    values = [(layer.inputs[0], *layer.outputs) for layer in layers]
    has_channels = not any(is_symbolic(v.shape[-1:]) for pair in values for v in pair)
    if not has_channels or not all(
        len(pair) == 2 and all(v.rank == 4 and hinted(v.type.size) for v in pair) for pair in values
    ):
        return None
    source, result = values[-1]
    is_pointwise = certainly_same_shape(source.shape[:-1], result.shape[:-1]) and certainly_equal(
        taps_of(layers[-1]), source.shape[-1]
    )
    outer = [*layers[:-2], layers[-1]]
    if is_pointwise and len(layers) <= 3 and not any(map(_keeps_channels, outer)):
        return FusedBlock(layers[0] if len(layers) == 3 else None, *layers[-2:])
    return None


def _may_join_nothing(node: Node) -> bool:
    """Whether it concatenates a part that may be empty, which a kernel of its own then skips."""
    result = node.results[0]
    return isinstance(result, Concatenation) and not all(
        certainly_at_most(1, value.shape[result.along]) for value in node.inputs
    )


def _is_arithmetic_of_shape(cluster: _Cluster, shape: Sequence[int]) -> bool:
    root = cluster.root
    return root.operator.is_pointwise and certainly_same_shape(root.output.shape, shape)


def _moves_or_scales(node: Node) -> bool:
    """Whether a node only rearranges one tensor, or multiplies it by a constant number."""
    if node.operator is multiply:
        return any(value.is_constant and value.type.size == 1 for value in node.inputs)
    return node.access.only_moves and len(node.inputs) == 1


def fuse(
    graph: Graph,
    images: Collection[Node],
    place: Mapping[Node, object],
    is_wanted: Callable[[FusedBlock], bool],
    takes_composites: Callable[[Node], bool],
) -> list[list[Node]]:
    """The nodes in groups, both in an order that can run. Nodes fuse only within one `place`.

    A group holds at most one layer, which is a node that reduces, unless its layers are a fused
    block that `is_wanted`, write into one concatenation, or spell out attention or a norm in a
    place that `takes_composites`. The nodes in `images` form chains.
    """
    order = {node: position for position, node in enumerate(graph.nodes)}

    def is_wanted_block(producer: _Cluster, consumer: _Cluster) -> bool:
        if not (
            producer.reduces and consumer.reduces and fuser.leads_to_a_layer(producer, consumer)
        ):
            return False
        layers = (node for node in producer.members + consumer.members if node.access.reduces)
        block = _as_block(sorted(layers, key=order.__getitem__))
        return block is not None and is_wanted(block)

    fuser = _Fuser(graph, [node for node in graph.nodes if node not in images], place)
    for layer in attention_layers(graph):
        if takes_composites(layer.root):
            fuser.merge_attention(layer)
    # Constant folding has left only the decoders of weights, each of which has one reader.
    fuser.merge_where(lambda producer, _: producer.root.is_constant)
    # Epilogues go first: arithmetic is cheapest while its operand is still in a register.
    fuser.merge_where(fuser.is_followed_by_epilogue)
    if any(node.access.statistic_axes for node in fuser.cluster):
        fuser.merge_where(lambda a, b: takes_composites(b.root) and fuser.shares_rows(a, b))
    fuser.merge_where(fuser.is_cheap_prologue)
    fuser.merge_where(is_wanted_block)
    fuser.merge_where(fuser.is_followed_by_concatenation)
    groups = [sorted(each.members, key=order.__getitem__) for each in set(fuser.cluster.values())]
    groups += chains(graph, images, place) if images else []
    groups.sort(key=lambda group: order[group[-1]])
    number_of = {node: number for number, group in enumerate(groups) for node in group}

    def awaited(number: int) -> list[int]:
        return [number_of[v.producer] for node in groups[number] for v in node.inputs if v.producer]

    return [groups[number] for number in postorder(range(len(groups)), awaited)]


class _Fuser:
    """Merges the nodes of a network into clusters, under one rule at a time."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], place: Mapping[Node, object]) -> None:
        self._place = place
        self.cluster = {node: _Cluster(node, [node], node.access.reduces) for node in nodes}
        self._uses = {
            node: [(reader, v) for v in node.outputs for reader in graph.readers.get(v, ())]
            for node in nodes
        }
        self._alone = set(filter(_may_join_nothing, nodes))
        self._returning = {value.producer for value in graph.outputs}

    def merge_where(self, is_wanted: Callable[[_Cluster, _Cluster], bool]) -> None:
        """Merges each cluster into the only one that reads it, from the outputs backwards."""
        for node in reversed(self.cluster):
            producer = self.cluster[node]
            if producer.root is not node or node in self._returning:
                continue
            consumer, *others = {self.cluster.get(reader) for reader, _ in self._uses[node]}
            if (
                consumer
                and not others
                and self._alone.isdisjoint([node, consumer.root])
                and self._place[node] is self._place[consumer.root]
                and len(producer.members) + len(consumer.members) <= MOST_NODES
                and is_wanted(producer, consumer)
            ):
                self._merge(producer, consumer)

    def _merge(self, producer: _Cluster, consumer: _Cluster) -> None:
        consumer.members += producer.members
        consumer.reduces |= producer.reduces
        consumer.is_attention |= producer.is_attention
        self.cluster.update(dict.fromkeys(producer.members, consumer))

    def merge_attention(self, layer: AttentionNodes) -> None:
        """Makes one cluster of an attention layer, if it is all in one place."""
        nodes, place = [*layer.inner, layer.root], self._place[layer.root]
        if all(node in self.cluster and self._place[node] is place for node in nodes):
            self.cluster[layer.root].is_attention = True
            for node in layer.inner:
                self._merge(self.cluster[node], self.cluster[layer.root])

    def shares_rows(self, producer: _Cluster, consumer: _Cluster) -> bool:
        """Whether they make a norm or softmax: statistics along the same axes, and arithmetic."""
        layers = [node for node in producer.members + consumer.members if node.access.reduces]
        axes = {node.access.statistic_axes for node in layers}
        if len(axes) != 1 or not all(axes) or len(consumer.root.outputs) > 1:
            return False
        whole = consumer.root.output.shape
        return (
            all(certainly_same_shape(node.inputs[0].shape, whole) for node in layers)
            and (producer.reduces or _is_arithmetic_of_shape(producer, whole))
            and all(
                reader.operator.is_pointwise or (reader in layers and value is reader.inputs[0])
                for reader, value in self._paths(producer.root, consumer.root)
            )
        )

    def is_followed_by_epilogue(self, producer: _Cluster, consumer: _Cluster) -> bool:
        """Whether all that lies between the producer and the consumer's result is elementwise."""
        return not (producer.reduces and consumer.reduces) and all(
            reader.reads_elementwise(value)
            for reader, value in self._paths(producer.root, consumer.root)
        )

    def leads_to_a_layer(self, producer: _Cluster, consumer: _Cluster) -> bool:
        """Whether the consumer's layer reads the producer, rather than only its epilogue."""
        reads = self._paths(producer.root, consumer.root)
        return any(reader.access.reduces for reader, _ in reads)

    def is_followed_by_concatenation(self, producer: _Cluster, consumer: _Cluster) -> bool:
        """Whether a layer can write its slice of a concatenation, through any epilogue after it."""
        if not producer.reduces:
            return False
        (join, _), *later = self._paths(producer.root, consumer.root)
        return (
            join.access.only_moves
            and 1 < len(join.inputs) == len(join.uses) <= MOST_PARTS
            and all(reader.reads_elementwise(value) for reader, value in later)
        )

    def _paths(self, node: Node, root: Node) -> list[tuple[Node, Value]]:
        """Every read on the way from `node` to `root`."""
        reads, pending, seen = [], [node], {node, root}
        while pending:
            for reader, value in self._uses[pending.pop()]:
                reads.append((reader, value))
                if reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return reads

    def is_cheap_prologue(self, producer: _Cluster, consumer: _Cluster) -> bool:
        """Whether the consumer can cheaply compute the producer's elements in place of loads."""
        if producer.reduces or consumer.is_view:
            return False
        if all(n.access.only_moves and len(n.inputs) == 1 for n in producer.members):
            return True
        if consumer.is_attention and all(map(_moves_or_scales, producer.members)):
            return True
        reuse = 1.0
        for reader, value in self._paths(producer.root, consumer.root):
            reuse *= max(reader.reuse_of(value), 1.0)
        return reuse <= TOLERATED_REUSE and len(self._uses[producer.root]) == 1
