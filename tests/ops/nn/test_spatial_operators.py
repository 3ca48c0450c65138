"""Transposed convolution, resizing, sampling, norms and rearrangements, called directly."""

import numpy as np
import pytest
from formats.onnx_models import node_model
from formats.onnx_models import onnx_runtime as run_on_onnx_runtime
from operator_checks import (
    assert_close,
    assert_same,
    on,
    on_backends,
    onnx_runtime,
    onnx_window,
    sample,
    saturate,
    to_nchw,
    to_nhwc,
    with_constants,
)
from scipy import ndimage, special

import foveal as fv
from foveal import nn

IMAGE = sample((2, 6, 7, 5))
CODES = fv.Quantized(sample(IMAGE.shape, "int8"), 0.05, 11)
REAL = (CODES.codes - 11.0) * 0.05


def on_images(operator, x, *others, **attributes):
    return to_nhwc(onnx_runtime(operator, to_nchw(x), *others, **attributes))


def assert_within_a_step(result, real):
    expected = saturate(np.rint(real / result.scale) + result.zero_point, result.dtype)
    quanta = np.abs(result.codes.astype(int) - expected)
    assert quanta.max() <= 1
    assert quanta.mean() < 0.02


TRANSPOSED = {
    "tiling": (2, {"stride": 2}),
    "output padding": (3, {"stride": 2, "padding": 1, "output_padding": 1}),
    "same": (3, {"stride": 2, "padding": "same"}),
    "same_lower": (4, {"stride": (3, 1), "padding": "same_lower"}),
    "stride above size": (2, {"stride": 3, "output_padding": 2}),
    "dilated": (3, {"stride": (2, 3), "dilation": 2, "padding": ((0, 3), (2, 1))}),
    "groups": (3, {"stride": 2, "groups": 2}),
    "depthwise": (4, {"stride": 2, "groups": 8, "padding": 1}),
}


def transposed_by_onnx(x, weights, bias, output_padding=0, groups=1, **window):
    outputs, height, width, inputs = weights.shape
    grouped = weights.reshape(groups, outputs // groups, height, width, inputs)
    filters = grouped.transpose(0, 4, 1, 2, 3).reshape(groups * inputs, -1, height, width)
    extra = {"group": groups, "output_padding": [output_padding] * 2}
    return on_images("ConvTranspose", x, filters, bias, **extra, **onnx_window(**window))


@on_backends(TRANSPOSED, opencl=["tiling"])
def test_conv2d_transpose(backend, case):
    size, attributes = case
    x, bias = sample((2, 3, 3, 8)), sample((8,))
    weights = sample((8, size, size, 8 // attributes.get("groups", 1)))
    result = with_constants(nn.conv2d_transpose, x, weights, bias, **attributes)
    assert_close(result, transposed_by_onnx(x, weights, bias, **attributes))


def test_conv2d_transpose_with_scales_far_apart(backend):
    scales = np.float32([1e-4, 1e-2, 1e-3, 3e-3])
    codes, bias = sample((4, 4, 2, 5), "int8"), np.int32([90_000, -700, 0, 4000])
    weights, travel = fv.Quantized(codes, scales, 0, axis=0), {"stride": 2, "padding": 1}
    result = with_constants(
        nn.conv2d_transpose, CODES, weights, bias, scale=0.1, zero_point=-3, **travel
    )
    reals = REAL, codes * scales[:, None, None, None], bias * scales * 0.05
    assert_within_a_step(result, transposed_by_onnx(*map(np.float32, reals), **travel))


@on("reference", "cpu")
def test_conv2d_transpose_spreads_infinity_no_further_than_its_filter(backend):
    x = np.zeros((1, 3, 3, 1), "float32")
    x[0, 1, 1] = np.inf
    result = nn.conv2d_transpose(x, np.ones((1, 3, 3, 1), "float32"), stride=2)
    assert_same(result[0, :, :, 0], np.pad(np.full((3, 3), np.inf, "float32"), 2))


@on("reference")
@pytest.mark.parametrize("count", [1, 6, 45])
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "mode", ["linear", "cubic", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
)
def test_resize_coordinates(backend, count, coordinates, mode):
    x = sample((1, 2, 20, 2))
    kind, rounding = (mode, "floor") if mode in ("linear", "cubic") else ("nearest", mode)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    planes = to_nchw(x)
    model = node_model("Resize", planes, None, None, [1, 2, 2, count], mode=kind, **attributes)
    expected = to_nhwc(*run_on_onnx_runtime(model.SerializeToString(), planes))
    how = {"interpolation": kind, "coordinates": coordinates, "rounding": rounding}
    assert_close(nn.resize(x, (2, count), **how), expected)


def test_resized_codes_have_the_same_bits_everywhere(backend):
    result = nn.resize(CODES, (13, 4))
    with fv.options(backends="reference"):
        assert_same(result.codes, nn.resize(CODES, (13, 4)).codes)
    zoom = (1, 13 / 6, 4 / 7, 1)
    expected = ndimage.zoom(CODES.codes * 1.0, zoom, order=1, mode="nearest", grid_mode=True)
    assert np.abs(result.codes - expected).max() < 0.501


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows_of(x, size):
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, size, (1, 2)), 3, -1)


GAMMA, BETA = sample((5,), seed=1), sample((5,), seed=2)
WIDE, LOCAL = sample((2, 3, 5, 12)), sample((5, 5, 4, 2, 3, 5))
ROIS = np.float32([[0, 0, 0, 6, 5], [1, 1.5, 2.5, 3, 3], [1, -4, 3, 2, 20], [0, 30, 30, 40, 40]])
WHICH, GRID = ROIS[:, 0].astype("int64"), sample((2, 3, 4, 2))
A, B = sample((2, 4, 3)), sample((5, 4))

CALLS = {
    "layer_norm": (
        lambda: nn.layer_norm(IMAGE + 10, GAMMA, BETA),
        lambda: standardized(IMAGE + 10, -1) * GAMMA + BETA,
    ),
    "rms_norm": (
        lambda: nn.rms_norm(IMAGE, GAMMA, axes=(2, 3)),
        lambda: IMAGE / np.sqrt((IMAGE**2).mean((2, 3), keepdims=True) + 1e-5) * GAMMA,
    ),
    "group_norm": (
        lambda: nn.group_norm(WIDE, groups=3),
        lambda: standardized(WIDE.reshape(2, 15, 3, 4), (1, 3)).reshape(WIDE.shape),
    ),
    "instance norm": (
        lambda: nn.group_norm(IMAGE, GAMMA, BETA),
        lambda: on_images("InstanceNormalization", IMAGE, GAMMA, BETA),
    ),
    "response across channels": (
        lambda: nn.local_response_norm(IMAGE, 3, alpha=0.5, bias=2),
        lambda: on_images("LRN", IMAGE, size=3, alpha=0.5, bias=2.0),
    ),
    "response over a square": (
        lambda: nn.local_response_norm(IMAGE, 3, alpha=1, axes=(1, 2)),
        lambda: (
            IMAGE / (1 + ndimage.uniform_filter(IMAGE**2, (1, 3, 3, 1), None, "constant")) ** 0.75
        ),
    ),
    "l2_normalize": (
        lambda: nn.l2_normalize(IMAGE, epsilon=4),
        lambda: IMAGE / np.linalg.norm(IMAGE, axis=-1, keepdims=True).clip(2),
    ),
    "l2_pool": (
        lambda: nn.l2_pool(IMAGE, (2, 3), stride=1),
        lambda: np.sqrt((windows_of(IMAGE, (2, 3)) ** 2).mean((3, 4))),
    ),
    "gemm": (
        lambda: nn.gemm(A, B, BETA, alpha=2, beta=-0.5, transpose_a=True, transpose_b=True),
        lambda: 2 * A.swapaxes(1, 2) @ B.T - 0.5 * BETA,
    ),
    "einsum": (
        lambda: nn.einsum("...ji,kj,k->i...", [A, B, BETA]),
        lambda: np.einsum("...ji,kj,k->i...", A, B, BETA),
    ),
    "locally_connected": (
        lambda: with_constants(nn.locally_connected, IMAGE, LOCAL, BETA[:4]),
        lambda: np.einsum("nyxhwc,yxohwc->nyxo", windows_of(IMAGE, (2, 3)), LOCAL) + BETA[:4],
    ),
    "im2col and col2im": (
        lambda: nn.col2im(nn.im2col(IMAGE, (2, 3)), (5, 5)),
        lambda: windows_of(IMAGE, (2, 3)).reshape(2, 5, 5, 30),
    ),
    "pack_rows": (
        lambda: nn.pack_rows(B, 3),
        lambda: np.pad(B, [(0, 1), (0, 0)]).reshape(2, 3, 4).swapaxes(1, 2),
    ),
    "pack_columns": (
        lambda: nn.pack_columns(B, 3),
        lambda: np.pad(B, [(0, 0), (0, 2)]).reshape(5, 2, 3).swapaxes(0, 1),
    ),
    "pixel shuffle": (
        lambda: nn.depth_to_space(WIDE, 2, channel_major=True),
        lambda: on_images("DepthToSpace", WIDE, blocksize=2, mode="CRD"),
    ),
    "argmax_pool": (
        lambda: nn.argmax_pool(IMAGE.round(), (2, 3), stride=1),
        lambda: np.int32(windows_of(IMAGE.round(), (2, 3)).reshape(2, 5, 5, 6, 5).argmax(3)),
    ),
    "roi_pool": (
        lambda: nn.roi_pool(IMAGE, ROIS, (2, 3)),
        lambda: on_images("MaxRoiPool", IMAGE, ROIS, pooled_shape=[2, 3]),
    ),
    "roi_align": (
        lambda: nn.roi_align(IMAGE, ROIS[:, 1:], WHICH, 2, spatial_scale=0.5),
        lambda: on_images(
            "RoiAlign",
            IMAGE,
            ROIS[:, 1:],
            WHICH,
            output_height=2,
            output_width=2,
            spatial_scale=0.5,
        ),
    ),
    "grid_sample": (
        lambda: nn.grid_sample(IMAGE, GRID, padding="reflection"),
        lambda: on_images("GridSample", IMAGE, GRID, padding_mode="reflection"),
    ),
}


@on_backends(CALLS, opencl=["group_norm", "roi_pool", "roi_align", "grid_sample"])
def test_against_oracles(backend, case):
    call, oracle = case
    assert_close(call(), oracle())


OF_CODES = {
    "log_softmax": (nn.log_softmax, lambda x: special.log_softmax(x, -1)),
    "l2_normalize": (nn.l2_normalize, lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)),
    "l2_pool": (
        lambda x: nn.l2_pool(x, 2, stride=1),
        lambda x: np.sqrt((windows_of(x, (2, 2)) ** 2).mean((3, 4))),
    ),
}


@on_backends(OF_CODES, opencl=["log_softmax"])
def test_codes(backend, case):
    call, oracle = case
    result = call(CODES)
    assert_within_a_step(result, oracle(REAL))
    with fv.options(backends="reference"):
        assert_same(result.codes, call(CODES).codes)


@on("reference", "cpu")
def test_log_softmax_keeps_a_tiny_loss(backend):
    x = np.float32([[0, -18, -18], [3, 3, -np.inf]])
    np.testing.assert_allclose(nn.log_softmax(x), special.log_softmax(np.float64(x), -1), 1e-5)


@on("reference", "cpu")
def test_float16_statistics_do_not_overflow(backend):
    x = (10 + sample((1, 112, 112, 1)) * 3).astype("float16")
    assert_close(nn.group_norm(x), standardized(np.float64(x), (1, 2)), "float16")


@on("reference", "cpu")
def test_wild_coordinates_read_nothing_outside(backend):
    wild, ones = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30]), np.ones_like(IMAGE)
    rois = np.stack([np.roll(wild, shift) for shift in range(5)])
    rois[:, 0] = 1
    assert set(nn.roi_pool(ones, rois, 2).flat) <= {0, 1}
    boxes = nn.roi_align(ones, rois[:, :4], np.int64([1, 0, 1, 0, 1]), 2, samples=2)
    assert np.all(boxes <= 1)
    assert not nn.roi_align(ones, np.float32([[-1e30, -1e9, 1e30, 1e9]]), WHICH[:1], 1).any()
    grid = np.resize(wild, (2, 5, 1, 2))
    assert np.all(nn.grid_sample(ones, grid, interpolation="nearest", padding="reflection") == 1)


@on("cpu", "opencl")
@pytest.mark.parametrize("mode", ["average", "max"])
def test_a_bin_of_thousands_of_samples(backend, mode):
    strip, which = sample((1, 2, 3000, 3)), np.int64([0, 0, 0])
    boxes = np.float32([[10, 0, 2900, 2], [-9000, 0, 20000, 1], [4000, 0, 9000, 2]])
    expected = on_images("RoiAlign", strip, boxes, which, mode=mode.replace("average", "avg"))
    np.testing.assert_allclose(nn.roi_align(strip, boxes, which, 1, mode=mode), expected, atol=1e-5)


MISTAKES = {
    "leaves nothing": lambda: nn.conv2d_transpose(IMAGE, sample((1, 2, 2, 5)), padding=4),
    "coordinates must be one of": lambda: nn.resize(IMAGE, 3, coordinates="corners"),
    "size must be one number or 2": lambda: nn.resize(IMAGE, (1, 2, 3)),
    "do not make 2 groups": lambda: nn.group_norm(IMAGE, groups=2),
    "gamma does not broadcast": lambda: nn.layer_norm(GAMMA, IMAGE),
    "do not tile": lambda: nn.space_to_depth(IMAGE, 2),
    "do not fill blocks": lambda: nn.depth_to_space(IMAGE, 2),
    "rois must be regions x 5": lambda: nn.roi_pool(IMAGE, B, 2),
    "does not name the axes": lambda: nn.einsum("ij->i", [A]),
    "must not be quantized": lambda: nn.layer_norm(CODES),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises(fv.InputError, match=message):
        MISTAKES[message]()
