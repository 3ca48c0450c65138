"""Errors that are both Foveal's and what another engine raises, so that its clients catch them."""

from __future__ import annotations

from collections.abc import Mapping
from types import TracebackType

from foveal.core.errors import FovealError, InputError


class BadValueError(InputError, ValueError):
    """An `InputError` where the engine raises `ValueError`."""


class BadTypeError(InputError, TypeError):
    """An `InputError` where the engine raises `TypeError`."""


class BadCallError(InputError, RuntimeError):
    """An `InputError` where the engine raises `RuntimeError`."""


class ErrorTranslation:
    """A context that raises each of Foveal's plain errors again as the subclass given for it."""

    def __init__(self, subclasses: Mapping[type[FovealError], type[FovealError]]) -> None:
        self._subclasses = subclasses

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None or kind.__module__.startswith(__package__):
            return
        for plain, subclass in self._subclasses.items():
            if isinstance(error, plain):
                raise subclass(*error.args).with_traceback(traceback) from None
