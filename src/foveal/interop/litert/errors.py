"""Foveal's errors, as the built-in exceptions that LiteRT raises."""

from foveal.core.errors import DeviceError, InputError, ModelError, UnsupportedError
from foveal.interop.errors import BadCallError, BadValueError, ErrorTranslation
from foveal.interop.refusals import MissingFeature


class BadModelError(ModelError, ValueError, RuntimeError):
    """A damaged model. LiteRT raises `ValueError` as it reads a file, and `RuntimeError` later."""


class UnsupportedFeatureError(UnsupportedError, ValueError, RuntimeError):
    """The model or the options need something that Foveal lacks."""


class FailedDeviceError(DeviceError, RuntimeError):
    """A device is missing or has failed, or memory has run out."""


class NotFoundError(BadCallError, BadValueError):
    """A `CompiledModel` has no such signature or tensor. LiteRT raises either for that."""


class UnknownDelegateError(BadValueError, OSError):
    """A delegate other than Arm NN's. LiteRT raises `OSError` or `ValueError` for a bad one."""


as_litert_errors = ErrorTranslation(
    {
        ModelError: BadModelError,
        UnsupportedError: UnsupportedFeatureError,
        InputError: BadCallError,
        DeviceError: FailedDeviceError,
    }
)

NPUS = MissingFeature(UnsupportedFeatureError, "Foveal drives no NPU")
CAPSULES = MissingFeature(UnsupportedFeatureError, "there is no object of LiteRT's behind it")
