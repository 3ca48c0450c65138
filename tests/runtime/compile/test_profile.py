import numpy as np
import pytest

import foveal as fv

RANDOM = np.random.default_rng(0)
X, WEIGHTS = (RANDOM.standard_normal(shape, np.float32) for shape in [(24, 32), (32, 48)])


def test_a_matrix_product_costs_what_the_textbooks_say(backend):
    (kernel,) = fv.jit(lambda x: x @ WEIGHTS).profile(X).kernels
    assert (kernel.backend, kernel.results) == (backend, "float32[24, 48]")
    assert kernel.flops == kernel.work.float_operations == 2 * 24 * 32 * 48
    assert kernel.bytes == X.nbytes + WEIGHTS.nbytes + (X @ WEIGHTS).nbytes
    assert "float32[24, 32]" in kernel.inputs and kernel.seconds > 0
    if backend == "reference":
        assert kernel.arithmetic_share is kernel.memory_share is None
    else:
        assert kernel.arithmetic_share == pytest.approx(
            kernel.flops / kernel.seconds / kernel.peaks.float32
        )
        assert kernel.memory_share == pytest.approx(
            kernel.bytes / kernel.seconds / kernel.peaks.level_holding(kernel.bytes).bandwidth
        )


def test_a_fused_chain_moves_only_its_ends():
    image = RANDOM.integers(0, 256, (40, 60), np.uint8)
    function = fv.jit(lambda x: fv.cv.sobel(fv.cv.box_blur(x)))
    (kernel,) = function.profile(image).kernels
    assert kernel.bytes == image.nbytes + sum(each.nbytes for each in function(image))
    assert kernel.work.integer_operations > 0


def test_a_model_has_a_row_for_each_kernel_of_its_plan(shared):
    model = fv.load(shared / "models/vww_96_int8.tflite")
    x = np.zeros((1, 96, 96, 3), np.int8)
    profile = model.profile(x)
    found, planned = (
        [(k.operators, k.results) for k in p.kernels] for p in (profile, model.explain(x))
    )
    assert found == planned
    # MLPerf Tiny gives this network 7.5 million multiply-adds.
    assert sum(k.work.integer_operations for k in profile.kernels) == pytest.approx(15e6, rel=0.1)
    assert len(str(profile).splitlines()) == len(planned) + 6 and "main memory" in str(profile)
    assert [k.layers for k in profile.kernels] == [k.layers for k in model.explain(x).kernels]
    assert all(kernel.layers for kernel in profile.kernels)


def test_profiling_leaves_a_models_state_alone(shared):
    model = fv.load(shared / "models/trained_lstm.tflite")
    x = RANDOM.random(model.inputs[0].shape, np.float32)
    expected = model(x)
    model.reset_state()
    assert model.profile(x).seconds > 0
    np.testing.assert_array_equal(model(x), expected)


def test_a_model_of_any_size_needs_examples(shared):
    with pytest.raises(fv.InputError, match="example inputs"):
        fv.load(shared / "models/yunet_n_dynamic.onnx").profile()
