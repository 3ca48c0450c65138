import io

import numpy as np
import pytest
import tifffile
from formats.samples import codes
from PIL import ExifTags, Image

import foveal as fv

RGB = codes("u1", 3, 5, 3)
GREY = RGB[..., 0]

# How a camera stores an upright picture, for each orientation that it then records.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def encoded(image, format="png", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def assert_reads_as(source, expected):
    image = fv.imread(source)
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    np.testing.assert_array_equal(image, expected, strict=True)
    assert image.flags.writeable


def test_paths_with_any_suffix(tmp_path):
    path = tmp_path / "PHOTO.JPG"
    path.write_bytes(encoded(Image.fromarray(RGB)))
    assert_reads_as(path, RGB)
    assert_reads_as(str(path), RGB)


@pytest.mark.parametrize("format", ["png", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientations(orientation, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_reads_as(encoded(Image.fromarray(STORED[orientation]), format, exif=exif), RGB)


@pytest.mark.parametrize(("format", "dtype"), [("png", "<u2"), ("tiff", ">u2"), ("ppm", "<u2")])
def test_16_bit_grey_is_scaled(format, dtype):
    deep = Image.fromarray((GREY.astype(int) * 257).astype(dtype))
    assert_reads_as(encoded(deep, format), GREY)


@pytest.mark.parametrize(
    ("samples", "photometric"),
    [
        (65535 - GREY.astype("u2") * 257, "miniswhite"),
        (GREY.astype("u4") * 0x01010101, "minisblack"),
        (np.rint(GREY / 255 * 32767).astype("i2"), "minisblack"),
        (GREY.astype("i4") * 257, "minisblack"),
    ],
    ids=["white is zero", "uint32", "int16", "int32"],
)
def test_deep_tiffs_are_scaled_by_their_own_range(samples, photometric):
    tifffile.imwrite(stream := io.BytesIO(), samples, photometric=photometric)
    assert_reads_as(stream.getvalue(), GREY)


def test_faults_in_exif_cost_no_pixels():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.XResolution: 72})
    as_text = exif.tobytes().replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02")
    assert as_text != exif.tobytes()
    assert_reads_as(encoded(Image.fromarray(STORED[6]), exif=as_text), RGB)
    assert_reads_as(encoded(Image.fromarray(RGB), exif=b"no header at all"), RGB)


def test_floats_run_from_zero_to_one():
    image = Image.fromarray(np.float32([[-1, 0, 0.2, 1, 2, np.nan]]))
    assert_reads_as(encoded(image, "tiff"), np.uint8([[0, 0, 51, 255, 255, 0]]))


@pytest.mark.parametrize("colour", [GREY, RGB], ids=["grey", "rgb"])
def test_alpha_is_dropped(colour):
    assert_reads_as(encoded(Image.fromarray(np.dstack([colour, RGB[..., 1]]))), colour)


@pytest.mark.filterwarnings("error")
def test_palette_with_transparency():
    image = Image.fromarray(np.arange(15, dtype=np.uint8).reshape(3, 5))
    image.putpalette(RGB.tobytes())
    assert_reads_as(encoded(image, transparency=bytes(range(15))), RGB)


def test_one_bit():
    assert_reads_as(encoded(Image.fromarray(GREY > 127)), np.uint8(GREY > 127) * 255)


def test_cmyk():
    image = fv.imread(encoded(Image.new("CMYK", (8, 8), (255, 0, 55, 0)), "jpeg"))
    np.testing.assert_allclose(image, np.broadcast_to([0, 255, 200], (8, 8, 3)), atol=2)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent.png", "does not exist"),
        (".", "is a folder"),
        (b"", "is empty"),
        (b"<html></html>", "HTML page"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC photo"),
        (encoded(Image.fromarray(RGB), "eps"), "PostScript"),
        (encoded(Image.fromarray(GREY.astype("f4")), "tiff"), "where 1 is white"),
        (b"plain text", "not an image"),
        (encoded(Image.fromarray(RGB))[:60], "truncated"),
        (RGB, "a path or bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_image(source, cause):
    with pytest.raises(fv.InputError, match=cause):
        fv.imread(source)


def test_an_image_beyond_pillows_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    with pytest.raises(fv.InputError, match="too large"):
        fv.imread(encoded(Image.fromarray(RGB)))
