"""The errors that Foveal raises on purpose."""


class FovealError(Exception):
    """Base of every error that Foveal raises on purpose."""


class ModelError(FovealError):
    """A model file is missing, damaged or inconsistent."""


class UnsupportedError(FovealError):
    """The request is valid, but Foveal or the chosen back ends cannot carry it out."""


class InputError(FovealError):
    """An array, image, argument or option is not what the callee accepts."""


class DeviceError(FovealError):
    """A device or its driver is missing, or has failed."""
