"""Spectra against LiteRT."""

import numpy as np
import pytest
from formats.tflite_models import (
    Result,
    Sketch,
    assert_agrees_with_litert,
    litert,
    operator_sketch,
    options,
    outputs_of,
)

import foveal as fv
from foveal.interop.litert.interpreter import Interpreter

COMPLEX = [Result("complex64")]


def signal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def spectrum(x, lengths, *moves, ends=("COMPLEX_ABS", "REAL", "IMAG")):
    """A transform, then operators on its complex result, then a real output for each of `ends`."""
    sketch = operator_sketch("RFFT2D", x, lengths, results=COMPLEX)
    (z,) = sketch.graph.outputs
    for name, constants, table in moves:
        z = sketch.operator(name, [z, *map(sketch.constant, constants)], table, COMPLEX)
    sketch.graph.outputs = [sketch.operator(name, [z]) for name in ends] or [z]
    return sketch


@pytest.mark.parametrize(
    ("shape", "lengths"),
    [((3, 1, 16), [1, 16]), ((4, 8), [4, 8]), ((2, 3, 25), [4, 32]), ((2, 1, 5, 9), [2, 4])],
    ids=["frames", "image", "filled", "cut"],
)
def test_transforms(shape, lengths):
    assert_agrees_with_litert(spectrum(signal(*shape), lengths), signal(*shape))


def test_lengths_that_litert_refuses():
    x = signal(2, 3, 10)
    real, imaginary = fv.load(
        spectrum(x, [3, 15], ends=("REAL", "IMAG")).content(), backends="reference"
    )(x)
    np.testing.assert_allclose(real + 1j * imaginary, np.fft.rfft2(x, (3, 15)), atol=1e-5)


@pytest.mark.parametrize(
    "move",
    [
        ("RESHAPE", [[-1, 9]], None),
        ("SQUEEZE", [], options("Squeeze", squeezeDims=[-2])),
        ("EXPAND_DIMS", [-1], None),
    ],
    ids=lambda move: move[0],
)
def test_a_spectrum_changes_shape(move):
    x = signal(3, 1, 16)
    assert_agrees_with_litert(spectrum(x, [1, 16], move), x)


@pytest.mark.parametrize(
    ("move", "same"),
    [
        (("TRANSPOSE", [[2, 0, 1]], None), lambda z: z.transpose(2, 0, 1)),
        (("SLICE", [[1, 0, 2], [2, 1, -1]], None), lambda z: z[1:, :, 2:]),
        (("STRIDED_SLICE", [[0, 0, 7], [3, 1, 0], [2, 1, -3]], None), lambda z: z[::2, :, 7:0:-3]),
    ],
    ids=["TRANSPOSE", "SLICE", "STRIDED_SLICE"],
)
def test_moves_that_litert_has_only_for_real_numbers(move, same):
    x = signal(3, 1, 16)
    content = spectrum(x, [1, 16], move, ends=("REAL", "IMAG")).content()
    real, imaginary = fv.load(content, backends="reference")(x)
    np.testing.assert_allclose(real + 1j * imaginary, same(np.fft.rfft2(x)), atol=1e-5)


def test_any_number_of_frames_on_every_back_end(backend):
    sketch = spectrum(
        signal(1, 1, 50), [1, 64], ("RESHAPE", [[-1, 33]], None), ends=["COMPLEX_ABS"]
    )
    sketch.graph.tensors[0].shapeSignature = [-1, 1, 50]
    model = fv.load(sketch.content())
    # The squares of the loud signal's bins are beyond float32.
    for x in (signal(3, 1, 50), signal(7, 1, 50) * 1e30):
        (expected,) = outputs_of(litert(sketch.content(), x))
        np.testing.assert_allclose(model(x), expected, rtol=1e-5)


@pytest.mark.parametrize("keeps_all", [False, True])
def test_the_interpreter_hides_complex_tensors(keeps_all):
    x = signal(3, 1, 16)
    content = spectrum(x, [1, 16]).content()
    with fv.options(backends="reference"):
        interpreter = Interpreter(
            model_content=content, experimental_preserve_all_tensors=keeps_all
        )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    np.testing.assert_allclose(outputs_of(interpreter), outputs_of(litert(content, x)), atol=1e-5)
    with pytest.raises(fv.UnsupportedError, match="type complex64"):
        interpreter.get_tensor(2)


def test_a_complex_constant():
    x, sketch = signal(2), Sketch()
    lengths = sketch.operator("COMPLEX_ABS", [sketch.constant(np.complex64([3 + 4j, -2j]))])
    sketch.operator("ADD", [sketch.input(x), lengths])
    np.testing.assert_allclose(
        fv.load(sketch.content(), backends="reference")(x), np.add(x, [5, 2])
    )


@pytest.mark.parametrize(
    ("sketch", "refusal"),
    [
        (spectrum(signal(1, 8), [1, 8], ends=()), "an output with type complex64"),
        (operator_sketch("REAL", np.complex64([1j])), "an input with type complex64"),
        (operator_sketch("REAL", np.complex128([1j])), "'REAL' with type complex128"),
        (spectrum(signal(1, 8), [1, 8], ends=["NEG"]), "'NEG' with type complex64"),
    ],
)
def test_other_complex_tensors_are_refused(sketch, refusal):
    with pytest.raises(fv.UnsupportedError, match=refusal):
        fv.load(sketch.content())


@pytest.mark.parametrize(
    ("sketch", "fault"),
    [
        (operator_sketch("COMPLEX_ABS", signal(3, 2)), "'t0' must be complex"),
        (operator_sketch("RFFT2D", signal(1, 8), [1, 8]), "'t2' must be complex"),
        (spectrum(signal(8), [1, 8]), "at least two axes"),
        (spectrum(signal(1, 8), [8]), "two numbers"),
        (spectrum(signal(1, 8), [1, 0]), "length must be"),
    ],
)
def test_faults(sketch, fault):
    with pytest.raises(fv.ModelError, match=fault):
        fv.load(sketch.content())
