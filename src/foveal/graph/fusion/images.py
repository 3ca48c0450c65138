"""Finds the nodes that work on images, whose kernels serve every height and width.

Those are the vision operators, and the plain arithmetic and slicing that touches their images.
"""

from __future__ import annotations

from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_same_shape
from foveal.ir.traverse import postorder
from foveal.ops.cv.geometry.warping import to_planes
from foveal.ops.nn import movement
from foveal.ops.roles import Role


def could_be_image(value: Value) -> bool:
    """Whether a value has the type of an image: two or three axes, not empty, not quantized."""
    return value.rank in (2, 3) and 0 not in value.shape and not value.quantization


def _keeps_pixels_apart(node: Node) -> bool:
    """Whether a network's operator, applied to an image, gives an image."""
    if node.operator.takes_any_size or node.is_constant or len(node.outputs) != 1:
        return False
    first, result = node.inputs[0], node.output
    if not could_be_image(result) or any(value.quantization for value in node.inputs):
        return False
    if node.operator is movement.reshape:
        return could_be_image(first) and certainly_same_shape(first.shape[:2], result.shape[:2])
    if node.operator is movement.concatenate:
        return node.arguments["axis"] % result.rank == 2 and all(map(could_be_image, node.inputs))
    return node.operator.is_pointwise or node.operator is movement.strided_slice


def _images_of(node: Node) -> list[Value]:
    """The inputs and outputs that a node treats as images."""
    if node.operator.takes_any_size:
        given = [value for value, role in node.uses if role is Role.IMAGE]
    elif node.operator.is_pointwise:
        given = [value for value in node.inputs if is_unstretched(value, node)]
    else:
        given = list(node.inputs)
    made = () if node.operator is to_planes else node.outputs
    return [value for value in (*given, *made) if could_be_image(value)]


def is_unstretched(value: Value, node: Node) -> bool:
    """Whether a pointwise node reads a pixel of `value` for each pixel of its result."""
    return value.rank == node.output.rank and certainly_same_shape(
        value.shape[:2], node.output.shape[:2]
    )


def image_nodes(graph: Graph) -> set[Node]:
    """The vision operators, and the plain operators that are connected to them by images."""
    vision = [node for node in graph.nodes if node.operator.takes_any_size]

    def neighbours(node: Node) -> list[Node]:
        return [
            other
            for image in _images_of(node)
            for other in (image.producer, *graph.readers.get(image, ()))
            if other and _keeps_pixels_apart(other) and image in _images_of(other)
        ]

    return set(postorder(vision, neighbours))
