"""The roofline model: the limits of its device that apply to each kernel of a segment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from foveal.backends.profiling.peaks import arithmetic_of
from foveal.backends.profiling.work import Work
from foveal.backends.protocol import Arithmetic, MemoryLevel, Outline, Peaks
from foveal.core.dtypes import INDEX
from foveal.graph.fusion.group import Group
from foveal.ir.expr import Op
from foveal.ir.intrinsics import DOT_PRODUCTS
from foveal.ir.stmt import Call, Kernel, expressions, statements
from foveal.ir.traverse import find

_MATRIX_EFFECTS: dict[str, Arithmetic] = {
    "matrix_product_float16": "float16 matrix",
    "matrix_product_int8": "int8 matrix",
}


@dataclass(frozen=True)
class Roof:
    """One limit of a device, and how much a kernel asks of it."""

    kind: Literal["arithmetic", "memory"]
    name: str
    amount: int
    """The operations or bytes that the kernel asks for."""
    peak: float
    """How many of those the device manages in a second."""

    @property
    def seconds(self) -> float:
        """The least time that this limit allows the kernel."""
        return self.amount / self.peak


class CountedKernel(NamedTuple):
    """A kernel of a segment, with the work that it does."""

    group: Group
    outline: Outline
    work: Work

    @property
    def added_weight_bytes(self) -> int:
        winograd = self.outline.winograd
        return winograd.added_weight_bytes if winograd and self.work.bytes else 0


def roofs_of(kernels: Sequence[CountedKernel], peaks: Peaks) -> Iterator[tuple[Roof, ...]]:
    """The roofs of each kernel of a segment.

    A kernel's inputs were just written, so it can at best find its data in the first level that
    is large enough for that. Its weights were last read a whole run ago, so they come from the
    level that is large enough for all weights.
    """
    weights_level = peaks.level_holding(_all_weight_bytes(kernels))
    for kernel in kernels:
        roofs = [
            Roof("arithmetic", kind, count, peaks.arithmetic[kind])
            for kind, count in _operations(kernel, peaks).items()
        ]
        traffic = kernel.work.bytes + kernel.added_weight_bytes
        level = peaks.level_holding(traffic)
        roofs.append(Roof("memory", level_name(level), traffic, level.bandwidth))
        if weights_level.bandwidth < level.bandwidth:
            name = f"{level_name(weights_level)} (weights)"
            weights = kernel.work.weight_bytes + kernel.added_weight_bytes
            roofs.append(Roof("memory", name, weights, weights_level.bandwidth))
        yield tuple(roof for roof in roofs if roof.amount)


def level_name(level: MemoryLevel) -> str:
    """A level of memory as a profile names it."""
    if not (size := level.holds_under):
        return "main memory"
    return f"cache under {size >> 20} MiB" if size >> 20 else f"cache under {size >> 10} KiB"


def _all_weight_bytes(kernels: Sequence[CountedKernel]) -> int:
    """The bytes of a segment's weights.

    It is the lesser of two estimates: layers may share a constant, or read only part of one.
    """
    nodes = {node for kernel in kernels for node in kernel.group.nodes}
    constants = {value for node in nodes for value in node.inputs if value.is_constant}
    read = sum(kernel.work.weight_bytes for kernel in kernels)
    held = sum(value.type.nbytes for value in constants)
    return min(read, held) + sum(kernel.added_weight_bytes for kernel in kernels)


def _operations(kernel: CountedKernel, peaks: Peaks) -> Counter[Arithmetic]:
    """The operations that a kernel really does, by the kind of instruction that does them."""
    group, outline, work = kernel
    floats, integers = work.float_product_operations, work.integer_product_operations
    counts: Counter[Arithmetic] = Counter()
    counts["float32 FMA"] = work.float_operations - floats
    counts["plain integer"] = work.integer_operations - integers
    if floats and outline.winograd:
        floats = 2 * group.resolve(outline.winograd.multiply_adds)
    used = [kind for kind in _multiplying(outline.kernel) if kind in peaks.arithmetic]
    counts["float16 matrix" if "float16 matrix" in used else "float32 FMA"] += floats
    counts[next((kind for kind in used if kind != "float16 matrix"), "plain integer")] += integers
    return counts


def _multiplying(kernel: Kernel | None) -> Iterator[Arithmetic]:
    """The kinds of instruction with which a kernel multiplies, the most specialised first.

    One that multiplies no integers does any integer sums of products in float32.
    """
    body = kernel.body if kernel else ()
    effects = {each.effect for each in statements(body) if isinstance(each, Call)}
    yield from (kind for effect, kind in _MATRIX_EFFECTS.items() if effect in effects)
    used = {(op.name, op.dtype) for op in find(Op, *expressions(body)) if op.dtype is not INDEX}
    names = {name for name, _ in used}
    yield from (arithmetic_of(dot) for name, dot in DOT_PRODUCTS.items() if name in names)
    if any(name == "mul" and dtype.is_integer for name, dtype in used):
        yield "plain integer"
    if "fma" in names:
        yield "float32 FMA"
