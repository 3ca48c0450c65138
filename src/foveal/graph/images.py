"""Finds the nodes that work on images, whose kernels serve every height and width.

Those are the vision operators, and the plain arithmetic and slicing that touches their images.
"""

from __future__ import annotations

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.traverse import postorder
from foveal.ops.cv import rearranging
from foveal.ops.nn import movement
from foveal.ops.roles import Role

LARGEST_COMPILED_SHIFT = 8
"""A slice that starts this near the corner is a tap of a stencil, not a region of interest."""


def _could_be_image(value: Value) -> bool:
    return value.rank in (2, 3) and 0 not in value.shape and not value.quantization


def _keeps_pixels_apart(node: Node) -> bool:
    """Whether a network's operator, applied to an image, gives an image."""
    if node.operator.takes_any_size or node.is_constant or len(node.outputs) != 1:
        return False
    first, result = node.inputs[0], node.output
    if not _could_be_image(result) or any(value.quantization for value in node.inputs):
        return False
    if node.operator is movement.reshape:
        return _could_be_image(first) and first.shape[:2] == result.shape[:2]
    if node.operator is movement.concatenate:
        return node.arguments["axis"] % result.rank == 2 and all(map(_could_be_image, node.inputs))
    return node.operator.is_pointwise or node.operator is movement.strided_slice


def _images_of(node: Node) -> list[Value]:
    if node.operator.takes_any_size:
        given = [value for value, role in node.uses if role is Role.IMAGE]
    elif node.operator.is_pointwise:
        given = [value for value in node.inputs if is_unstretched(value, node)]
    else:
        given = list(node.inputs)
    return [value for value in (*given, *node.outputs) if _could_be_image(value)]


def is_unstretched(value: Value, node: Node) -> bool:
    """Whether a pointwise node reads a pixel of `value` for each pixel of its result."""
    return value.rank == node.output.rank and value.shape[:2] == node.output.shape[:2]


def image_nodes(graph: Graph) -> set[Node]:
    vision = [node for node in graph.nodes if node.operator.takes_any_size]

    def neighbours(node: Node) -> list[Node]:
        return [
            other
            for image in _images_of(node)
            for other in (image.producer, *graph.readers.get(image, ()))
            if other and _keeps_pixels_apart(other) and image in _images_of(other)
        ]

    return set(postorder(vision, neighbours))


def delay_batch_axes(graph: Graph) -> Graph:
    """Turns `image[None] / 255` into `(image / 255)[None]`, whose arithmetic joins the chain."""

    def unbatched(value: Value) -> Value | None:
        source = value.producer
        if source and source.operator is movement.reshape and value.shape[:1] == (1,):
            (image,) = source.inputs
            return image if image.shape == value.shape[1:] and _could_be_image(image) else None
        return None

    def delay(node: Node, _original: Node) -> Value | None:
        if not node.operator.is_pointwise or len(node.outputs) != 1 or node.output.quantization:
            return None
        batched = [value for value in node.inputs if value.rank == node.output.rank]
        images = {value: image for value in batched if (image := unbatched(value))}
        if not images or len(images) < len(batched):
            return None
        moved = Node(node.operator, node.map_inputs(lambda value: images.get(value, value)))
        return apply(movement.reshape, moved.output, node.output.shape)

    return graph.rewritten(delay) if image_nodes(graph) else graph


def generalise_rearrangements(graph: Graph) -> Graph:
    """Restates the slices, reshapes and concatenations of images without their sizes."""
    nodes = image_nodes(graph)

    def generalise(node: Node, original: Node) -> Value | None:
        if original not in nodes:
            return None
        if node.operator is movement.strided_slice:
            return _as_crop(node.inputs[0], node.arguments["ranges"])
        if node.operator is movement.concatenate:
            return apply(rearranging.join_channels, node.arguments["tensors"])
        if node.operator is movement.reshape:
            (x,) = node.inputs
            return x if x.rank == node.output.rank else apply(rearranging.toggle_channel_axis, x)
        return None

    return graph.rewritten(generalise) if nodes else graph


def _as_crop(x: Value, ranges: tuple[range, ...]) -> Value:
    starts, lengths, shifts = [], [], []
    for taken, extent in zip(ranges[:2], x.shape, strict=False):
        is_shift = taken.start <= LARGEST_COMPILED_SHIFT and taken.step > 0
        starts.append(None if is_shift else taken.start)
        shifts.append(taken.start if is_shift else 0)
        lengths.append(None if taken == range(extent) else len(taken))
    steps = [taken.step for taken in ranges[:2]]
    return apply(rearranging.crop, x, *starts, *lengths, shifts, steps, *ranges[2:])
