"""Which numbers of a recording are sizes of images. These are symbolic from the first call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from foveal.graph.fusion.images import image_nodes
from foveal.graph.graph import Node, Value
from foveal.ir.shapes.functions import shape_function
from foveal.ops.nn import movement
from foveal.ops.roles import Role
from foveal.runtime.capture.function_graph import FunctionGraph, SizeSlot


def image_sizes(recorded: FunctionGraph) -> set[int]:
    """The places of the image sizes among a recording's numbers.

    A size that a network's layer sees is left out, and stays fixed until it changes.
    """
    graph = recorded.around_models
    images = image_nodes(graph)
    layers = [node for node in graph.nodes if node not in images and _is_layer(node)]
    read = [value for node in layers for value in node.inputs]
    read += [value for call in recorded.calls for value in call.inputs]
    seen, places = _dimensions_in(n for value in read for n in value.shape), set()
    for slot, size in (each for node in images for each in _sizes_of(node, recorded)):
        own = _dimensions_in([size]) - seen
        # A plain number may be repeated in a slice or a reshape, and those would have to follow it.
        if type(slot) is SizeSlot and (own or recorded.works_only_on_images):
            places |= own if slot.is_formula else {slot.place}
    return places


def _sizes_of(node: Node, recorded: FunctionGraph) -> Iterator[tuple[object, int]]:
    """The slot and the value of each size that reaches the node from outside the graph."""
    for value, axis in _image_axes(node):
        if value in recorded.shapes:
            yield recorded.shapes[value][axis], value.shape[axis]
    for name, given in node.definition.arguments.items():
        if node.operator.roles[name] is Role.EXTENT and given is not None:
            yield recorded.arguments[node][name], given


def _image_axes(node: Node) -> Iterator[tuple[Value, int]]:
    """Each input and axis whose extent the node takes at run time."""
    for value, role in node.uses:
        is_image = not node.operator.takes_any_size and value.rank == node.output.rank
        count = (Role.IMAGE if is_image else role).run_time_axes
        yield from ((value, axis) for axis in range(min(count, value.rank)))


def _is_layer(node: Node) -> bool:
    return not (
        node.operator.is_pointwise or node.operator in (movement.reshape, movement.transpose)
    )


def _dimensions_in(sizes: Iterable[int]) -> set[int]:
    """The positions of the call's dimensions that these sizes depend on."""
    _, positions, _, _ = shape_function(sizes).plain
    return set(positions)
