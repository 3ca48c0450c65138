"""The forms that the OpenCL templates take on a GPU, on whatever device is at hand."""

import dataclasses
import re

import cv2
import numpy as np
import pytest
from backends.gpu.device_profiles import (
    assert_bordered_blocks_match_reference,
    assert_softmax_matches_scipy,
)
from backends.gpu.simulated_gpu import DOT, EXCHANGE, LARGE_GPU, MATRICES, give_kernels_an_exchange
from backends.template_cases import (
    BLOCKS,
    assert_matches_reference,
    assert_products_of_any_extents_are_exact,
    make,
)
from vision_checks import picture

import foveal as fv
from foveal import cv, nn
from foveal.backends.gpu.attention import template as attention
from foveal.backends.gpu.attention.tilings import AttentionTiling
from foveal.backends.gpu.gemm import template, tilings
from foveal.backends.gpu.gemm.costs import GemmTiling
from foveal.backends.gpu.gemm.operand_loads import OperandLoad
from foveal.backends.gpu.watchdog import slices_of_launches
from foveal.backends.opencl import peaks, probes
from foveal.backends.opencl.dialect.codegen import OpenClDialect
from foveal.backends.opencl.dialect.instructions import DOT_PRODUCTS, MATRIX_PRODUCTS
from foveal.backends.opencl.driver import launch_table
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options


@pytest.fixture
def gpu(opencl, monkeypatch):
    """Imposes a large GPU, which takes the first candidate whose label has `wanted` in it."""
    backend = open_backend(opencl, current_options().thread_count)

    def impose(wanted="", instructions=None, **changes):
        def choose(candidates, dialect):
            make = next(make for label, make in candidates.items() if wanted in label)
            return make().launch_in(dialect)

        if instructions is not None:
            changes["instructions"] = tuple(each.descriptor for each in instructions)
            monkeypatch.setattr(backend, "dialect", OpenClDialect(instructions))
            if set(instructions) & set(MATRICES.values()):
                give_kernels_an_exchange(monkeypatch)
        changed = dataclasses.replace(backend.capabilities, **(LARGE_GPU | changes))
        monkeypatch.setattr(backend, "capabilities", changed)
        monkeypatch.setattr(backend, "_choices", choose)

    with fv.options(backends=[opencl], fallback=False):
        yield impose


ATOMS = {"plain": (), "dot": (DOT,), "matrix": tuple(MATRICES.values())}


def test_blocks_of_nibbles_by_dot_products(gpu):
    gpu(instructions=ATOMS["dot"])
    function, x = make("int4 weights, quantized rows")
    kernels = fv.jit(function).explain(x).kernels
    assert "dot_int8_int8(" in kernels[-1].source
    assert_matches_reference("int4 weights, quantized rows")


def source_of(function, x):
    (kernel,) = function.explain(x).kernels
    return kernel.source


@pytest.mark.parametrize("atom", ["plain", "matrix"])
@pytest.mark.parametrize("has_local_memory", [False, True])
def test_a_product_of_halves(atom, has_local_memory, gpu):
    gpu(instructions=ATOMS[atom], has_local_memory=has_local_memory)
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((19, 328), (328, 22)))
    function = fv.jit(lambda x: x @ weights)
    np.testing.assert_array_equal(function(x), x.astype(int) @ weights.astype(int))
    source = source_of(function, x)
    assert ("matrix_product" in source, "barrier" in source) == (
        atom == "matrix",
        has_local_memory,
    )


@pytest.mark.parametrize(("atom", "dtype"), [("plain", "f4"), ("matrix", "f2")])
@pytest.mark.parametrize("has_local_memory", [False, True])
def test_columns_and_depth_may_be_counted_at_run_time(atom, dtype, has_local_memory, gpu):
    gpu(instructions=ATOMS[atom], has_local_memory=has_local_memory)
    source = assert_products_of_any_extents_are_exact(dtype)
    assert ("matrix_product" in source) == (atom == "matrix")


def test_staged_doubles_fit_in_local_memory(gpu, monkeypatch):
    def tallest(problem, capabilities):
        direct = list(tilings.all_tilings(problem, capabilities, [128]))
        staged = tilings._staged(problem, direct, capabilities)
        return [max(staged, key=lambda each: each.rows * each.down * each.unroll * each.splits)]

    monkeypatch.setattr(template, "ranked_tilings", tallest)
    gpu()
    x, weights = np.ones((512, 96)), np.ones((96, 64))
    source = fv.jit(nn.matmul).explain(x, weights).kernels[-1].source
    lengths = [*map(int, re.findall(r"local double \w+\[(.+?)]", source))]
    assert min(lengths) > 0 and 8 * sum(lengths) <= LARGE_GPU["local_bytes"]


@pytest.mark.parametrize("atom", ATOMS)
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 113)])
def test_a_product_of_codes_is_exact(atom, dtype, zero, gpu):
    gpu(instructions=ATOMS[atom])
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(0, 256, shape).astype(dtype) for shape in ((11, 72), (13, 72)))
    function = fv.jit(lambda x: nn.dense(x, fv.Quantized(weights, 1.0, zero)))
    codes = fv.Quantized(x, 1.0, 7)
    np.testing.assert_array_equal(
        function(codes), (x.astype(int) - 7) @ (weights.astype(int) - zero).T
    )
    calls = [each.name in source_of(function, codes) for each in ATOMS[atom]]
    assert any(calls) == bool(calls)


@pytest.mark.parametrize("wanted", ["x2x4 tile", "prefetched"])
@pytest.mark.parametrize("name", ["pointwise", "stem", "uint8 padded"])
def test_large_tiles_and_prefetching(name, wanted, gpu):
    gpu(wanted, units=1, has_local_memory=False, instructions=(DOT,))
    assert_matches_reference(name)


@pytest.mark.parametrize(("atom", "splits"), [("plain", 1), ("plain", 2), ("dot", 2)])
def test_a_staged_convolution_is_exact(atom, splits, gpu, monkeypatch):
    def staged(problem, capabilities):
        run = 2 * problem.width
        return [GemmTiling(2, 1, 4, 2, 2, splits, run, 2, OperandLoad.STAGED)]

    monkeypatch.setattr(template, "ranked_tilings", staged)
    gpu(instructions=ATOMS[atom])
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(0, 256, s, np.uint8) for s in ((1, 5, 7, 128), (36, 3, 3, 128)))
    function = fv.jit(lambda x: nn.conv2d(x, fv.Quantized(weights, 1.0, 113), padding=1))
    ringed = np.pad(x.astype(int) - 7, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(ringed, (3, 3), (1, 2))
    expected = np.einsum("nyxcij,oijc->nyxo", windows, weights.astype(int) - 113)
    np.testing.assert_array_equal(function(fv.Quantized(x, 1.0, 7)), expected)


@pytest.mark.parametrize("operand_load", [OperandLoad.PREFETCHED, OperandLoad.STAGED])
def test_gathered_and_padded_pixels_are_loaded_ahead(operand_load, gpu, monkeypatch):
    tiling = GemmTiling(2, 1, 4, 8, 2, 1, 4, 1, operand_load)
    monkeypatch.setattr(template, "ranked_tilings", lambda *_: [tiling])
    gpu()
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(-9, 9, s).astype("f") for s in ((1, 3, 9, 9), (8, 7, 7, 3)))

    def stem(x):
        return nn.conv2d(x.transpose(0, 2, 3, 1), weights, stride=2, padding=3)

    np.testing.assert_array_equal(fv.jit(stem)(x), fv.jit(stem, backends="reference")(x))


def test_small_integers_are_divided_exactly(gpu):
    x, divisors = np.arange(2**16, dtype=np.uint16), (3, 7, 9, 49, 225, 1000, 65521)

    def parts(x, by):
        return x.astype(np.int32) // by, x.astype(np.int32) % by

    function = fv.jit(lambda x: [parts(each, by) for each in (x, x % 2048) for by in divisors])
    expected = [parts(each, by) for each in (x, x % 2048) for by in divisors]
    np.testing.assert_array_equal(function(x), expected)


def test_large_images_leave_the_expansion_out_of_a_fused_block(gpu):
    gpu(busy_items=1)
    function, x = make("inverted residual")
    assert len(fv.jit(function).explain(x).kernels) == 2
    assert_matches_reference("inverted residual")


def test_spare_steps_add_nothing_to_an_infinite_sum(gpu):
    gpu()
    x, weights = np.ones((5, 75), np.float32), np.ones((75, 9), np.float32)
    x[0, -1] = weights[-1, 0] = np.inf
    np.testing.assert_array_equal(fv.jit(lambda x: x @ weights)(x), (x[..., None] * weights).sum(1))


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_of_layers_is_one_kernel(name, gpu):
    gpu(instructions=(DOT,))
    function, x = make(name)
    assert len(fv.jit(function).explain(x).kernels) == 1
    assert_matches_reference(name)


def test_layers_stay_apart_without_local_memory_and_on_the_reference(gpu):
    gpu(has_local_memory=False)
    function, x = make("inverted residual")
    for backend in ("opencl", "reference"):
        assert len(fv.jit(function, backends=backend).explain(x).kernels) == 3


def test_a_fused_block_takes_new_shapes(gpu):
    gpu()
    _, x = make("inverted residual")
    weights = np.random.default_rng(0).standard_normal((3, 3, 16), np.float32)

    def block(x):
        return nn.conv2d(nn.depthwise_conv2d(x, weights, padding=1), weights[0, :, None, None])

    on_gpu, expected = fv.jit(block), fv.jit(block, backends="reference")
    for each in (x, x[:1].repeat(3, axis=0), x[:, :1, :3]):
        np.testing.assert_allclose(on_gpu(each), expected(each), atol=1e-4)


@pytest.mark.parametrize("dtype", MATRIX_PRODUCTS)
def test_the_probe_of_a_matrix_product_tells_right_from_wrong(dtype, opencl):
    def run_probe(source, *arrays, items):
        with_exchange = source.replace("int i = get", f"{EXCHANGE} int i = get")
        return open_backend(opencl, 1)._session.run_probe(with_exchange, *arrays, items=items)

    right = MATRICES[dtype]
    wrong = dataclasses.replace(right, definition=right.definition.replace("r.s3", "r.s2"))
    assert probes.gives_matrix_products(right, dtype, run_probe)
    assert not probes.gives_matrix_products(wrong, dtype, run_probe)


def test_halves_are_measured_against_the_matrix_instructions_peak(gpu, monkeypatch):
    monkeypatch.setattr(peaks, "_ROUNDS", 2)
    monkeypatch.setattr(peaks, "_COPIED_BYTES", 2**16)
    gpu(instructions=ATOMS["matrix"], busy_items=128)
    x, weights = np.ones((16, 8, 8, 8), np.float32), np.ones((8, 3, 3, 8), np.float32)
    profile = fv.jit(lambda x: nn.conv2d(x, weights, padding=1), precision="float16").profile(x)
    (kernel,) = profile.kernels
    (roof,) = (each for each in kernel.roofs if each.name == "float16 matrix")
    assert (roof.amount, roof.peak) == (2 * x.size * 72, kernel.peaks.float16)
    assert "float16 matrix" in str(profile).splitlines()[-2]


def test_inline_ptx_can_be_turned_off(monkeypatch):
    def tried():
        sources = []
        extensions = [each.extension for each in DOT_PRODUCTS]
        list(probes.proved_instructions(extensions, lambda text, *_, items: sources.append(text)))
        return ["asm" in source for source in sources]

    monkeypatch.delenv("FOVEAL_INLINE_PTX", raising=False)
    assert any(tried())
    monkeypatch.setenv("FOVEAL_INLINE_PTX", "0")
    assert tried() == [False, False]


def test_rows_are_reduced_side_by_side(gpu):
    gpu(busy_items=1)
    x = np.random.default_rng(0).integers(-9, 9, (7, 301), np.int32)
    function = fv.jit(lambda x: nn.sum(x, 1))
    np.testing.assert_array_equal(function(x), x.sum(1))
    assert "barrier" in source_of(function, x)


@pytest.mark.parametrize(("shape", "axis"), [((5, 768), 1), ((2, 5001), 1), ((300, 9), 0)])
def test_work_items_share_the_rows_of_a_norm(shape, axis, gpu):
    gpu()
    assert assert_softmax_matches_scipy(shape, axis) == 1


@pytest.mark.parametrize(("shape", "axis"), [((2, 50_257), 1), ((20_000, 5), 0)])
def test_a_few_very_long_rows_are_cut_into_pieces(shape, axis, gpu):
    gpu()
    assert assert_softmax_matches_scipy(shape, axis) == 3


@pytest.mark.parametrize("staged", ["qkv", "qk"])
def test_attention_stages_its_operands(staged, gpu, monkeypatch):
    tiling = AttentionTiling(2, 2, 8, 8, staged)
    monkeypatch.setattr(attention, "ranked_tilings", lambda *_: [tiling])
    gpu()
    assert_matches_reference("causal attention")


@pytest.mark.parametrize("rows", [2, 4])
def test_attention_on_halves_takes_the_matrix_instruction(rows, gpu, monkeypatch):
    def only_matrices(problem, capabilities):
        assert problem.has_matrices
        return [AttentionTiling(rows, 8, 16, 4, "kv", is_matrix=True)]

    monkeypatch.setattr(attention, "ranked_tilings", only_matrices)
    gpu(instructions=ATOMS["matrix"])
    x = np.random.default_rng(0).standard_normal((2, 41, 32), np.float32)

    def attend(x):
        return nn.attention(x[:, 4:, :22], x[..., 8:30], x[..., : 30 // rows], causal=True)

    expected = fv.jit(attend, backends="reference")(x)
    np.testing.assert_allclose(fv.jit(attend, precision="float16")(x), expected, atol=4e-3)


def test_keys_are_split_only_while_queries_are_few_and_keys_many(gpu, monkeypatch):
    def counted(items, *others):
        launches.append(np.count_nonzero(items))
        return slices_of_launches(items, *others)

    gpu(units=4)
    monkeypatch.setattr(launch_table, "slices_of_launches", counted)
    attend = fv.jit(lambda q, k: nn.attention(q, k, k, causal=True))
    expected = fv.jit(lambda q, k: nn.attention(q, k, k, causal=True), backends="reference")
    rng, launches = np.random.default_rng(0), []
    for queries, keys in [(7, 9), (8, 10), (1, 10), (1, 700), (20, 700), (300, 600), (0, 600)]:
        q, k = (rng.standard_normal((length, 8), np.float32) for length in (queries, keys))
        np.testing.assert_allclose(attend(q, k), expected(q, k), atol=1e-5)
    assert launches[:6] == [1, 1, 1, 2, 2, 1]


def _wrapped_blur(x):
    ringed = cv2.copyMakeBorder(x, 2, 2, 2, 2, cv2.BORDER_WRAP)
    return cv2.GaussianBlur(ringed, (5, 5), 0)[2:-2, 2:-2]


def _median(x):
    return cv.median_blur(x, border="replicate")


CHAINS = {
    "colour": (3, lambda x: cv.convert_color(x, "rgb", "bgr"), lambda x: x[..., ::-1]),
    "stencil": (None, cv.box_blur, lambda x: cv2.blur(x, (3, 3))),
    "pyramid step": (
        None,
        lambda x: cv.gaussian_pyramid(_median(x), 2)[1],
        lambda x: cv2.pyrDown(cv2.medianBlur(x, 3)),
    ),
    "wrapping border": (
        None,
        lambda x: cv.gaussian_blur(_median(x), 5, border="wrap"),
        lambda x: _wrapped_blur(cv2.medianBlur(x, 3)),
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_images_in_blocks_and_on_their_edges(name, gpu):
    gpu()
    channels, chain, oracle = CHAINS[name]
    function = fv.jit(chain)
    for size in [(3, 4), (200, 400), (200, 403)]:
        image = picture(*size, channels)
        np.testing.assert_array_equal(function(image), oracle(image))
    assert "uchar4" in source_of(function, image)


@pytest.mark.parametrize(
    ("border", "size", "block"),
    [("wrap", 3, "8x8"), ("constant", 3, "4x8"), ("replicate", 3, "4x16"), ("reflect", 5, "4x8")],
)
def test_blocks_that_handle_borders_serve_the_edges(border, size, block, gpu):
    gpu(f"{block} blocks, rims")
    assert_bordered_blocks_match_reference(border, size)


def test_a_run_time_bias_may_be_a_row_of_a_matrix():
    random = np.random.default_rng(0)
    x, w, b = (random.standard_normal(shape, np.float32) for shape in [(6, 3), (15, 3), (2, 15)])
    dense = fv.jit(lambda x, w, b: fv.nn.dense(x, w, b[1]), backends="opencl", fallback=False)
    np.testing.assert_allclose(dense(x, w, b), x @ w.T + b[1], atol=1e-5)
