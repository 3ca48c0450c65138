"""Foveal's errors, as the built-in exceptions that LiteRT raises."""

from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.interop.errors import BadCallError, BadValueError, Translation
from foveal.interop.refusals import Lack


class BadModelError(ModelError, ValueError, RuntimeError):
    """LiteRT's interpreter raises `ValueError` as it reads a file, and `RuntimeError` later."""


class UnsupportedFeatureError(UnsupportedError, ValueError, RuntimeError):
    """The model or the options need something that Foveal lacks."""


class FailedDeviceError(DeviceError, RuntimeError):
    """A device is missing or has failed, or memory has run out."""


class NotFoundError(BadCallError, BadValueError):
    """A `CompiledModel` has no such signature or tensor. LiteRT raises either for that."""


class UnknownDelegateError(BadValueError, OSError):
    """LiteRT raises `OSError` if a delegate's library is absent, and `ValueError` if it fails."""


as_litert_errors = Translation(
    {
        ModelError: BadModelError,
        UnsupportedError: UnsupportedFeatureError,
        InputError: BadCallError,
        DeviceError: FailedDeviceError,
    }
)

NPUS = Lack(UnsupportedFeatureError, "Foveal drives no NPU")
CAPSULES = Lack(UnsupportedFeatureError, "there is no object of LiteRT's behind it")
