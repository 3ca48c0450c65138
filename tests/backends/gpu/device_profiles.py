"""Makes the OpenCL device at hand describe itself as another would, and refuse what that refuses.

The figures come from public device dumps.
"""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from scipy import special
from vision_checks import as_tuple, picture

import foveal as fv
from foveal import cv, nn
from foveal.backends.opencl.driver import session
from foveal.backends.opencl.executable import OpenClExecutable
from foveal.backends.opencl.probes import probe_device
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options

_DOUBLE = re.compile(r"\bdouble\d*\b|(?<![\w.])\d+\.\d*(e[-+]?\d+)?(?![\w.+-])")
"""The type, or a literal without a suffix."""


@dataclass(frozen=True)
class Profile:
    """Most fields are PyOpenCL's names for what a device reports."""

    max_compute_units: int
    max_work_group_size: int
    local_mem_type: int
    kernel_group_size: int
    """What a built kernel is allowed."""
    max_mem_alloc_size: int = 2**30
    extensions: str = ""
    builtins: str = ""
    """Source for the functions of its extensions."""
    options: tuple = ()
    type = cl.device_type.GPU
    local_mem_size = 32 * 1024
    max_parameter_size = 1024
    preferred_vector_width_float = 4
    single_fp_config = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN

    @property
    def max_work_item_sizes(self):
        return [self.max_work_group_size] * 3


MALI_G610 = Profile(
    max_compute_units=4,
    max_work_group_size=1024,
    local_mem_type=cl.device_local_mem_type.GLOBAL,
    kernel_group_size=512,
    extensions="cl_khr_fp16 cl_arm_integer_dot_product_int8",
    builtins="""int __attribute__((overloadable)) arm_dot(char4 a, char4 b) {
        int4 p = convert_int4(a) * convert_int4(b); return p.x + p.y + p.z + p.w; }""",
)
MALI_T860 = Profile(
    max_compute_units=4,
    max_work_group_size=256,
    local_mem_type=cl.device_local_mem_type.GLOBAL,
    kernel_group_size=64,
    max_mem_alloc_size=2**28,
    extensions="cl_khr_fp16",
)
ADRENO = Profile(
    max_compute_units=3,
    max_work_group_size=1024,
    local_mem_type=cl.device_local_mem_type.LOCAL,
    kernel_group_size=128,
    extensions="cl_khr_fp16 cl_khr_integer_dot_product",
    # A driver that lists the extension, and takes the bytes for unsigned.
    builtins="""int dot_4x8packed_ss_int(uint a, uint b) {
        int4 p = convert_int4(as_uchar4(a)) * convert_int4(as_uchar4(b));
        return p.x + p.y + p.z + p.w; }""",
    options=("-cl-denorms-are-zero",),
)
PROFILES = {"Mali-G610": MALI_G610, "Mali-T860": MALI_T860, "Adreno": ADRENO}


def impose(profile, monkeypatch):
    """Returns the capabilities that Foveal then finds."""
    backend = open_backend("opencl", current_options().thread_count)
    build, start, opened = session.build, OpenClExecutable.__init__, backend._session

    def strict_build(context, source, *options):
        assert not _DOUBLE.search(re.sub("#pragma.*", "", source)), "the device has no float64"
        assert "-cl-fp32-correctly-rounded-divide-sqrt" not in options
        return build(context, f"{profile.builtins}\n{source}", *options, *profile.options)

    def strict_start(executable, *arguments):
        start(executable, *arguments)
        (linked := executable._linked).bind(executable._numbers)
        for number, (_, items, group) in zip(*executable._without(()).slices, strict=True):
            kernel = linked.kernels[number]
            local = cl.kernel_work_group_info.LOCAL_MEM_SIZE
            assert kernel.get_work_group_info(local, opened.queue.device) <= profile.local_mem_size
            assert group <= profile.kernel_group_size and items % group == 0
            assert 8 * kernel.num_args <= profile.max_parameter_size
        assert all(each.size <= profile.max_mem_alloc_size for each in linked.scratch)

    monkeypatch.setattr(session, "build", strict_build)
    monkeypatch.setattr(OpenClExecutable, "__init__", strict_start)
    monkeypatch.setattr(opened, "largest_group", lambda kernel: profile.kernel_group_size)
    capabilities, dialect = probe_device(profile, opened.run_probe)
    monkeypatch.setattr(backend, "capabilities", capabilities)
    monkeypatch.setattr(backend, "dialect", dialect)
    return capabilities


def _edges(x):
    gray = cv.gaussian_blur(cv.convert_color(x, "rgb", "gray"), 5)
    return cv.threshold(cv.magnitude(*cv.sobel(gray), dtype="uint8"), 40)


def _gray(x):
    return cv.convert_color(x, "rgb", "gray")


def _detections(x):
    cells = x[:5].reshape(1, -1, 3).astype("float32")
    boxes = nn.concatenate([cells[..., :2], cells[..., :2] + 20], 2)
    return cv.crop_and_resize(x, nn.select_boxes(boxes, cells, limit=6).boxes[0], width=5, height=3)


CHAINS = {
    "stencils": _edges,
    "resampling": lambda x: cv.median_blur(cv.resize(x, width=29, height=17), 3),
    "flood fill": lambda x: cv.canny(_gray(x), 40, 120),
    "histogram": lambda x: cv.equalize_histogram(_gray(x)),
    "integral image": lambda x: cv.integral(_gray(x)),
    "compaction": lambda x: cv.fast_corners(_gray(x), 20),
    "suppression": _detections,
}
"""Between them they reach every template for images, and all give the same bits everywhere."""


def assert_chain_matches_reference(name):
    image = picture(37, 71, 3)
    found, expected = (
        as_tuple(fv.jit(CHAINS[name], backends=backend, fallback=False)(image))
        for backend in ("opencl", "reference")
    )
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def assert_bordered_blocks_match_reference(border, size=3):
    """Blocks fill the image, or part of its last tile; or they are cut, narrow, or do not fit."""
    blur = functools.partial(cv.box_blur, size=size, border=border)
    on_device = fv.jit(blur, backends="opencl", fallback=False)
    for shape in [(16, 16), (48, 272), (70, 32), (8, 20), (16, 19)]:
        image = picture(*shape)
        np.testing.assert_array_equal(on_device(image), fv.jit(blur, backends="reference")(image))


def assert_softmax_matches_scipy(shape, axis):
    """Returns how many kernels it takes."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    softmax = fv.jit(lambda x: nn.softmax(x, axis), backends="opencl", fallback=False)
    np.testing.assert_allclose(softmax(x), special.softmax(x.astype("f8"), axis), rtol=1e-5)
    return len(softmax.explain(x).kernels)


def assert_block_matches_reference(precision):
    """An inverted residual block, whose layers may share a kernel, and a classifier's head."""
    random = np.random.default_rng(0)
    shapes = [(1, 7, 9, 16), (48, 1, 1, 16), (3, 3, 48), (16, 1, 1, 48), (16, 10)]
    x, expand, depthwise, project, head = (random.normal(0, 0.3, s).astype("f") for s in shapes)

    def block(x):
        wide = nn.relu(nn.depthwise_conv2d(nn.relu(nn.conv2d(x, expand)), depthwise, padding=1))
        y = x + nn.conv2d(wide, project)
        return y, nn.softmax(nn.mean(y, (1, 2)) @ head)

    found = fv.jit(block, backends="opencl", fallback=False, precision=precision)(x)
    for result, wanted in zip(found, fv.jit(block, backends="reference")(x), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5 if precision == "float32" else 5e-3)
