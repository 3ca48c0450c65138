"""One trial: a mutant, named by its number, is loaded and run."""

import math
from random import Random

import numpy as np
from fences import fenced
from fuzzing import mutations, seeds
from kernel_checks import accesses, assert_within_tensor, without_fast_paths

import foveal as fv
from foveal.backends.cpu.target import GATHERED_BYTES
from foveal.ir.tensor import Primitive
from foveal.ir.traverse import hint_of, upstream

LIMITS = fv.Limits(tensor_bytes=2**20, total_bytes=2**24, nodes=300, loop_iterations=50)
"""Small, so that an allocation which escapes them stands out."""

FORMATS = (
    (seeds.onnx_seeds, mutations.changed_onnx),
    (seeds.tflite_seeds, mutations.changed_tflite),
)
RAN, RAN_KERNELS = "ran", "ran generated code"


def mutant(number, *, is_blind=False):
    """Even numbers are ONNX, and odd ones TFLite. A blind change knows nothing of the format."""
    random, (families, change) = Random(number), FORMATS[number % len(FORMATS)]
    content = random.choice(random.choice(families()))
    return (mutations.changed_bytes if is_blind else change)(random, content)


def example(random, spec):
    shape = [random.choice([1, 2, 5]) if extent is None else extent for extent in spec.shape]
    array = np.resize(np.array(random.choices(range(4), k=11)), math.prod(shape)).reshape(shape)
    array = array.astype(spec.dtype)
    return mutations.changed_elements(random, array) if random.random() < 0.5 else array


def assert_kernels_stay_inside(steps):
    for step in steps:
        # A collective's loops follow its data, so ranges say nothing about them.
        if any(isinstance(each, Primitive) for each in upstream(*step.group.outputs)):
            continue
        for launch in step.schedule.launches:
            # Nor do they know how a loop's counter relates to an extent that is given at run time.
            if any(hint_of(each) is not None for each in launch.kernel.scalars):
                continue
            for tensor, offset, width in accesses(without_fast_paths(launch.kernel.body)):
                # A gather reads a whole word, so a smaller array is given a stand-in with room.
                if tensor.is_sized and tensor.nbytes >= GATHERED_BYTES:
                    assert_within_tensor(tensor, offset, width)


def outcome_of(number, backend, *, is_blind=False):
    """How far it ran, or the name of a `FovealError`. Anything else is a fault, and is raised."""
    content, random = mutant(number, is_blind=is_blind), Random(number)
    try:
        model = fv.load(content, backends=backend, threads=1, limits=LIMITS)
        inputs = [example(random, spec) for spec in model.inputs]
        if backend == "reference":
            model(*inputs)
            return RAN
        model(*(fenced(each, at_start=random.random() < 0.3) for each in inputs))
        steps = [step for program in model.programs(*inputs) for step in program.steps]
    except fv.FovealError as error:
        # Neither running out of memory nor a kernel that will not build is the file's fault.
        if isinstance(error, fv.DeviceError) or isinstance(error.__context__, MemoryError):
            raise (error.__context__ or error) from None
        return type(error).__name__
    compiled = [step for step in steps if step.backend.name != "reference"]
    assert_kernels_stay_inside(compiled)
    return RAN_KERNELS if compiled else RAN
