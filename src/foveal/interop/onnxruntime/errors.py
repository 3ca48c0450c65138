"""ONNX Runtime's exceptions, as Foveal's errors, and which of them each failure raises."""

# ruff: noqa: N818 (The names are ONNX Runtime's.)

from foveal.core.errors import DeviceError, FovealError, InputError, ModelError, UnsupportedError
from foveal.interop.errors import ErrorTranslation

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(FovealError):
    """A session could not be made, or a run failed."""


class RuntimeException(FovealError):
    """An operator failed during a run."""


class InvalidArgument(InputError):
    """A name, type, shape or value does not fit the model."""


class NoSuchFile(ModelError):
    """The model's file cannot be read."""


class InvalidProtobuf(ModelError):
    """The file is not an ONNX model."""


class InvalidGraph(FovealError):
    """The model has a node that cannot be understood."""


class NotImplemented(UnsupportedError):
    """Foveal lacks the operator or the feature."""


class EPFail(DeviceError):
    """A provider's device has failed."""


class ModelLoadCanceled(FovealError):
    """The session's options have the load cancellation flag set."""


# Clients name these in `except` clauses. Foveal has no occasion to raise them.


class DeviceReset(DeviceError): ...


class EngineError(FovealError): ...


class ModelLoaded(FovealError): ...


class ModelRequiresCompilation(FovealError): ...


class NoModel(FovealError): ...


class NotFound(FovealError): ...


# ONNX Runtime's choice among its classes depends on which of its checks comes first. So each of
# these is all that it may raise for the fault.


class BadBytesError(InvalidProtobuf, InvalidArgument):
    """The model is empty, or is something else that was downloaded in its place."""


class BadGraphError(ModelError, InvalidGraph, InvalidArgument, Fail):
    """The model is inconsistent."""


class UnsupportedGraphError(NotImplemented, InvalidGraph, Fail):
    """The model has an operator or a type that Foveal lacks."""


class FailedRunError(InvalidArgument, RuntimeException, Fail):
    """An operator cannot take the shapes or values that reach it."""


class FailedDeviceError(EPFail, RuntimeException, Fail):
    """A device has failed, or memory has run out."""


class UnsupportedValueError(NotImplemented, RuntimeError):
    """A value is on a device, or of a kind, that Foveal lacks."""


as_onnx_runtime_errors = ErrorTranslation(
    {
        ModelError: BadGraphError,
        UnsupportedError: UnsupportedGraphError,
        InputError: FailedRunError,
        DeviceError: FailedDeviceError,
    }
)
