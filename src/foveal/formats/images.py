"""Image files, as the arrays that operators and models take."""

from __future__ import annotations

import io
import math
import struct
from typing import TYPE_CHECKING

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import require_within
from foveal.formats.source import PathOrBytes, read_source

if TYPE_CHECKING:
    from PIL.Image import Image

_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
_ORIENTATION, _BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 274, 258, 262, 339
"""Tags of TIFF and EXIF."""
_WHITE_IS_ZERO, _SIGNED = 0, 2


def imread(source: PathOrBytes) -> Array:
    """The image in a file or in bytes, as upright RGB: uint8, height x width x 3.

    Alpha is dropped, and deeper samples are scaled to 8 bits. Of several frames, the first is read.
    """
    from PIL import Image, UnidentifiedImageError

    file = read_source(source, InputError)
    try:
        with Image.open(io.BytesIO(file.content)) as image:
            require_within("image_pixels", math.prod(image.size), f"the size of {file.name}")
            if image.format == "EPS":
                raise InputError(
                    f"{file.name} is PostScript, which is a program; convert it to PNG"
                )
            return _upright(_as_rgb(image, file.name), _orientation(image))
    except UnidentifiedImageError:
        if file.content[4:12] in _HEIF_BRANDS:
            raise InputError(f"{file.name} is a HEIC photo; convert it to JPEG or PNG") from None
        raise InputError(f"{file.name} is not an image in a known format") from None
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{file.name} is too large: {error} To allow it, raise both "
            "PIL.Image.MAX_IMAGE_PIXELS and foveal.Limits(image_pixels=...)"
        ) from None
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders have no common type of error.
        raise InputError(f"{file.name} is a truncated or damaged image: {error}") from None


def _as_rgb(image: Image, name: str) -> Array:
    """The pixels as uint8 RGB, whatever the image's mode and depth."""
    if not image.mode.startswith(("I", "F")):
        # Pillow warns when a palette loses its transparency in one step.
        return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
    # Pillow would clip these to 255.
    tags, samples = getattr(image, "tag_v2", {}), np.nan_to_num(np.asarray(image))
    bits, is_signed = tags.get(_BITS, [16])[0], tags.get(_SAMPLE_FORMAT, [1])[0] == _SIGNED
    if image.mode == "F":
        white = 1
    elif is_signed:
        white = 32767 if bits == 16 else 65535  # Pillow itself widens 16-bit samples to int32.
    else:
        samples, white = samples.astype(np.uint32), 2**bits - 1
    if np.mean(samples > white) > 0.5:
        raise InputError(
            f"{name} has samples of up to {samples.max():g}, where {white} is white; "
            "save it with 8 or 16 bits"
        )
    grey = np.rint(np.clip(samples / white, 0, 1) * 255).astype(np.uint8)
    grey = 255 - grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey
    return np.repeat(grey[..., None], 3, axis=-1)


def _orientation(image: Image) -> object:
    """The EXIF orientation of a loaded image, or `None` if its EXIF block is damaged."""
    try:
        return image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):
        return None


def _upright(rgb: Array, orientation: object) -> Array:
    """The pixels, turned as an EXIF orientation says.

    `ImageOps.exif_transpose` also rewrites the other tags, and fails on any that is mistyped.
    """
    if orientation in (5, 6, 7, 8):
        rgb = rgb.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(rgb[::rows, ::columns])
