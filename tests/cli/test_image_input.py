import numpy as np
import pytest

import foveal as fv
from foveal.cli.inputs.image_input import ImageInput
from foveal.cli.inputs.normalisation import Normalisation
from foveal.cli.inputs.reading import inputs_for
from foveal.zoo import MEAN, STD

ORANGE = np.full((30, 50, 3), (255, 128, 0), np.uint8)


def fitted(shape, dtype, quantization=None, normalisation=None, image=ORANGE):
    target = ImageInput(fv.TensorSpec("x", shape, np.dtype(dtype), quantization))
    tensor = target.tensor_for(image, normalisation or target.usual_normalisation)
    assert tensor.dtype == dtype
    return tensor


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ((1, 6, 8, 3), (1, 6, 8, 3)),
        ((None, 3, 6, 8), (1, 3, 6, 8)),
        ((4, 6, 8, 1), (4, 6, 8, 1)),
        ((1, 1, 6, 8), (1, 1, 6, 8)),
        ((None, 3, None, None), (1, 3, 224, 224)),
    ],
)
def test_size_and_layout(declared, shape):
    assert fitted(declared, "float32").shape == shape


@pytest.mark.parametrize(
    ("shape", "dtype", "quantization", "pixel"),
    [
        ((1, 4, 4, 3), "float32", None, [1, 1 / 255, -1]),
        ((1, 3, 4, 4), "float32", None, [2.2489, 0.2052, -1.8044]),
        ((1, 4, 4, 1), "float16", None, [151 / 255]),
        ((1, 4, 4, 3), "uint8", None, [255, 128, 0]),
        ((1, 4, 4, 3), "int32", None, [255, 128, 0]),
        ((1, 4, 4, 3), "uint8", fv.Quantization.of(1 / 128, 128), [255, 128, 0]),
        ((1, 4, 4, 3), "int8", fv.Quantization.of(1 / 255, -128), [127, 0, -128]),
        ((1, 4, 4, 3), "int16", fv.Quantization.of(1 / 2550), [2550, 10, -2550]),
    ],
)
def test_usual_normalisation(shape, dtype, quantization, pixel):
    tensor = fitted(shape, dtype, quantization)
    corner = tensor[0, :, 0, 0] if shape[1] == 3 else tensor[0, 0, 0]
    np.testing.assert_allclose(corner, pixel, atol=1e-3)


def test_given_normalisation_is_quantized_and_saturates():
    given = Normalisation.from_flags("0,28,100", "2")
    tensor = fitted((1, 4, 4, 3), "int8", fv.Quantization.of(0.5, 5), given)
    assert tensor[0, 0, 0].tolist() == [127, 105, -95]


def test_wide_image_is_cropped_rather_than_squeezed():
    image = np.pad(ORANGE, [(0, 0), (100, 100), (0, 0)])
    assert np.all(fitted((1, 10, 10, 3), "uint8", image=image) == ORANGE[0, 0])


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 80), "f4"), ((1, 8, 8, 4), "f4"), ((1, 8, 8, 3), "bool")]
)
def test_other_inputs_are_refused_by_name(shape, dtype):
    with pytest.raises(fv.InputError, match="input 'x'"):
        fitted(shape, dtype)


def test_grey_input_refuses_three_means():
    with pytest.raises(fv.InputError, match="grey"):
        fitted((1, 8, 8, 1), "f4", normalisation=Normalisation((1, 2, 3)))


def test_the_tools_normalise_as_the_metadata_or_the_zoo_says(shared, tmp_path):
    np.save(picture := tmp_path / "orange.npy", ORANGE)
    path = shared / "models/selfie_segmentation.tflite"
    model, orange = fv.load(path, backends="reference"), ORANGE[0, 0]
    for address, expected in ((str(path), orange / 255), ("resnet18", (orange - MEAN) / STD)):
        [tensor] = inputs_for(model, address, [picture], None)
        np.testing.assert_allclose(tensor[0, 0, 0], expected, rtol=1e-6)
