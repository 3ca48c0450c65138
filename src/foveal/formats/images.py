"""Image files, as the arrays that operators and models take."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import require_within
from foveal.formats.source import PathOrBytes, read_source

if TYPE_CHECKING:
    from PIL.Image import Image


def imread(source: PathOrBytes) -> Array:
    """The image in a file or in bytes, as upright RGB: uint8, height x width x 3.

    Alpha is dropped, and deeper samples are scaled to 8 bits. Of several frames, the first is read.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    file = read_source(source, InputError)
    try:
        with Image.open(io.BytesIO(file.content)) as image:
            require_within("image_pixels", math.prod(image.size), f"the size of {file.name}")
            return _as_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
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


def _as_rgb(image: Image) -> Array:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 255.
        white = 1 if image.mode == "F" else 65535
        grey = np.rint(np.clip(np.nan_to_num(np.asarray(image)) / white, 0, 1) * 255)
        return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=-1)
    # Pillow warns when a palette loses its transparency in one step.
    return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
