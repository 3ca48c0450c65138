"""Restates the NumPy-style handling of images in forms that can join their chains."""

from __future__ import annotations

from typing import NamedTuple

from foveal.graph.build import apply
from foveal.graph.fusion.images import could_be_image, image_nodes
from foveal.graph.graph import Graph, Node, Value, constant
from foveal.ir.shapes import certainly_equal, certainly_same_shape
from foveal.ops.cv.colour import conversion as colour
from foveal.ops.cv.geometry import warping
from foveal.ops.nn import movement

_PLACED_SAMPLERS = (warping.crop_and_resize, warping.warp_affine, warping.warp_perspective)


def join_chains(graph: Graph) -> Graph:
    """Moves reshapes and transposes out of the way of image chains, or into them."""
    if not any(operator.takes_any_size for operator in graph.operators):
        return graph
    graph = graph.rewritten(
        lambda node, _: _reshaped_back(node) or _converting_anew(node) or _before_unit_axes(node)
    )
    nodes = image_nodes(graph)

    def restated(node: Node, original: Node) -> Value | None:
        source = _wrapped(original.inputs[0]) if node.operator is movement.transpose else None
        return _as_planes(node) if source and source.image.producer in nodes else None

    return graph.rewritten(restated)


def _reshaped_back(node: Node) -> Value | None:
    """The source of two reshapes that cancel, as around a batch of crops that is one tall image."""
    earlier = node.inputs[0].producer if node.operator is movement.reshape else None
    if earlier and earlier.operator is movement.reshape:
        (source,) = earlier.inputs
        return source if certainly_same_shape(source.shape, node.output.shape) else None
    return None


def _converting_anew(node: Node) -> Value | None:
    """A crop at a computed place, such as a detected box, with a colour conversion of its own.

    Sharing one with the detector would mean storing the whole frame until the place is known.
    """
    if node.operator not in _PLACED_SAMPLERS:
        return None
    (image, _), (placement, _) = node.uses
    conversion = image.producer
    if not (placement.producer and conversion and conversion.operator is colour.convert_color):
        return None
    if any(value.producer for value in conversion.inputs):
        return None
    return node.changed(x=conversion.changed().outputs[conversion.outputs.index(image)]).output


class _Wrapped(NamedTuple):
    """An image, and where its axes are among others of length one, as in `image[None]`."""

    image: Value
    axes: tuple[int, ...]


def _wrapped(value: Value) -> _Wrapped | None:
    """The earliest image that reshapes have turned into `value` by adding axes of length one."""
    reshaped = [value]
    while (node := reshaped[-1].producer) and node.operator is movement.reshape:
        reshaped += node.inputs
    return next(filter(None, (_within(image, value) for image in reversed(reshaped))), None)


def _within(image: Value, value: Value) -> _Wrapped | None:
    """Where the axes of `image` lie among those of `value`, if they all do."""
    remaining = iter(enumerate(value.shape))
    axes = [
        next((axis for axis, n in remaining if certainly_equal(n, extent)), -1)
        for extent in image.shape
    ]
    return _Wrapped(image, tuple(axes)) if could_be_image(image) and -1 not in axes else None


def _before_unit_axes(node: Node) -> Value | None:
    """Turns `image[None] / 255` into `(image / 255)[None]`, whose arithmetic joins the chain."""
    if not node.operator.is_pointwise or len(node.outputs) != 1 or node.output.quantization:
        return None
    shape = node.output.shape
    sources = {
        value: _wrapped(value) for value in node.inputs if certainly_same_shape(value.shape, shape)
    }
    inner = next((each for each in sources.values() if each and each.image.rank < len(shape)), None)
    if inner is None or any(value.quantization for value in node.inputs):
        return None

    def unwrapped(value: Value) -> Value:
        if (source := sources.get(value)) and source.axes == inner.axes:
            return source.image
        extents = (1,) * (len(shape) - value.rank) + value.shape
        kept = [extents[axis] for axis in inner.axes]
        while certainly_same_shape(kept[:1], [1]):
            del kept[0]
        return value if certainly_same_shape(kept, value.shape) else _reshaped(value, kept)

    moved = Node(node.operator, node.map_inputs(unwrapped))
    return apply(movement.reshape, moved.output, shape)


def _reshaped(value: Value, shape: list[int]) -> Value:
    return (
        constant(value.data.reshape(shape))
        if value.is_constant
        else apply(movement.reshape, value, shape)
    )


def _as_planes(transpose: Node) -> Value | None:
    """A transpose of an image from HWC to CHW as `to_planes`, which can end a chain."""
    (x,) = transpose.inputs
    source, order = _wrapped(x), transpose.arguments["axes"]
    if source is None or source.image.rank != 3 or order is None:
        return None
    rows, columns, channels = source.axes
    if [axis % x.rank for axis in order if axis % x.rank in source.axes] != [
        channels,
        rows,
        columns,
    ]:
        return None
    moved = apply(warping.to_planes, source.image)
    return moved if x.rank == 3 else apply(movement.reshape, moved, transpose.output.shape)
