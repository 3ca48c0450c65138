"""Finds out what a device can do, from what it reports and from kernels with known answers."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyopencl as cl

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.opencl.dialect.codegen import OpenClDialect
from foveal.backends.opencl.dialect.expressions import type_of
from foveal.backends.opencl.dialect.instructions import DOT_PRODUCTS, MATRIX_PRODUCTS, Instruction
from foveal.core.dtypes import Array, DType
from foveal.core.matrix_instructions import MMA_SYNC

_BYTES_PER_TENSOR_ARGUMENT = 16
_MOST_LOCAL_BYTES = 48 * 1024
"""The local memory beyond which a work-group leaves too few others running beside it."""

_GPU_GROUP_SIZE, _CPU_GROUP_SIZE = 128, 64
"""The default work-groups. With smaller ones, starting them takes a light kernel's time."""

_LARGEST_GROUP = 256


class ProbeRunner(Protocol):
    """A way to run a probe's kernel on the device, such as a session's `run_probe`."""

    def __call__(self, source: str, *arrays: Array, items: int = 1) -> bool:
        """Whether the kernel builds and runs, as one work-group. It changes the arrays in place."""


def probe_device(device: cl.Device, run_probe: ProbeRunner) -> tuple[Capabilities, OpenClDialect]:
    """What templates may use on a device, and the dialect that defines its instructions."""
    instructions = tuple(proved_instructions(device.extensions.split(), run_probe))
    return capabilities_of(device, run_probe, instructions), OpenClDialect(instructions)


def capabilities_of(
    device: cl.Device, run_probe: ProbeRunner, instructions: Sequence[Instruction]
) -> Capabilities:
    """The capabilities of a device on which these instructions have been proved."""
    is_gpu = bool(device.type & cl.device_type.GPU)
    largest_group = min(_LARGEST_GROUP, device.max_work_group_size, device.max_work_item_sizes[0])
    return Capabilities(
        lanes=4 if is_gpu else min(max(device.preferred_vector_width_float, 4), 16),
        load_bytes=16 if is_gpu else 4,
        units=device.max_compute_units,
        busy_items=device.max_compute_units * (512 if is_gpu else _CPU_GROUP_SIZE),
        group_size=min(_GPU_GROUP_SIZE if is_gpu else _CPU_GROUP_SIZE, largest_group),
        largest_group=largest_group,
        has_local_memory=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        local_bytes=min(device.local_mem_size, _MOST_LOCAL_BYTES),
        has_float64="cl_khr_fp64" in device.extensions.split(),
        divides_exactly=bool(
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        largest_buffer=device.max_mem_alloc_size,
        most_tensors=device.max_parameter_size // _BYTES_PER_TENSOR_ARGUMENT,
        instructions=tuple(each.descriptor for each in instructions),
        miscompiles_conditionals=not is_gpu and not keeps_conditions_apart(run_probe),
    )


def keeps_conditions_apart(run_probe: ProbeRunner) -> bool:
    """Whether each work-item gets its own choice between two values that they all share.

    A CPU's driver runs work-items in the lanes of a vector. Within a loop, Intel's then makes the
    first lane's choice for them all.
    """
    source = """kernel void probe(global const float* terms, global float* sums) {
          int i = get_global_id(0), is_odd = i & 1;
          float sum = 0.0f;
          for (int k = 0; k < 300; ++k) {
            float term = terms[k];
            sum += is_odd ? -term : term;
          }
          sums[i] = sum;
        }"""
    terms, sums = np.ones(300, np.float32), np.zeros(_CPU_GROUP_SIZE, np.float32)
    has_run = run_probe(source, terms, sums, items=len(sums))
    return has_run and bool((sums.reshape(-1, 2) == (300, -300)).all())


def proved_instructions(
    extensions: Collection[str], run_probe: ProbeRunner
) -> Iterator[Instruction]:
    """The definitions that the extensions promise and that give a known answer, one per name.

    Drivers list extensions that they lack, or get wrong.
    """
    allows_ptx = os.environ.get("FOVEAL_INLINE_PTX") != "0"

    def is_listed(instruction: Instruction) -> bool:
        return instruction.extension in extensions and (allows_ptx or not instruction.is_inline_ptx)

    dots = (
        each for each in DOT_PRODUCTS if is_listed(each) and gives_dot_products(each, run_probe)
    )
    yield from itertools.islice(dots, 1)
    for dtype, each in MATRIX_PRODUCTS.items():
        if is_listed(each) and gives_matrix_products(each, dtype, run_probe):
            yield each


def _operand(rows: int, columns: int) -> Array:
    """A matrix of bytes of both signs and every size, in no order."""
    return (np.arange(rows * columns) ** 2 * 37 % 257 - 128).astype(np.int8).reshape(rows, columns)


def _answer(
    instruction: Instruction, run_probe: ProbeRunner, types: Sequence[str], *operands: Array
) -> Array | None:
    """The result when each work-item applies the instruction to its row, or `None` on failure."""
    a, b, c = (operand.copy() for operand in operands)
    source = f"""{instruction.definition}
        kernel void probe(global {types[0]}* a, global {types[1]}* b, global {types[2]}* c) {{
          int i = get_global_id(0);
          c[i] = {instruction.name}(a[i], b[i], c[i]);
        }}"""
    return c if run_probe(source, a, b, c, items=len(c)) else None


def gives_dot_products(instruction: Instruction, run_probe: ProbeRunner) -> bool:
    a, b = np.split(_operand(32, 4), 2)
    c = np.arange(len(a), dtype=np.int32) << 24
    found = _answer(instruction, run_probe, ["int"] * 3, a, b, c)
    return found is not None and np.array_equal(found, c + (a.astype(np.int32) * b).sum(axis=1))


def gives_matrix_products(instruction: Instruction, dtype: DType, run_probe: ProbeRunner) -> bool:
    row = MMA_SYNC[dtype]
    (rows, columns, depth), total = row.shape, row.sums.numpy
    a, b = np.split(_operand(rows + columns, depth).astype(dtype.numpy), [rows])
    c = _operand(rows, columns).astype(total)
    places = [layout.offsets for layout in row.layouts]
    types = ["int4", "int2", type_of(row.sums, 4)]
    found = _answer(instruction, run_probe, types, *map(np.take, (a, b, c), places))
    expected = c + a.astype(total) @ b.T.astype(total)
    return found is not None and np.array_equal(found, expected.take(places[-1]))
