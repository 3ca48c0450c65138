"""Tensors that are not NumPy's: our own stand-ins, and those that DLPack lets us borrow."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.errors import InputError

DLPACK_HOST = (1, 0)
"""DLPack's name for the processor's memory."""


class StandIn:
    """Base of what takes the place of an array whose elements are not at hand."""


def borrowed(given: Any, name: str = "an array") -> Any:
    """Another library's tensor as a NumPy array on the same memory. All else passes through."""
    if isinstance(given, np.ndarray | StandIn) or not hasattr(type(given), "__dlpack__"):
        return given
    # PyTorch may hold a tensor's sign apart from its memory, and leaves that out of DLPack.
    if hasattr(given, "is_neg") and given.is_neg():
        raise InputError(f"{name} is a negated view; pass its resolve_neg()")
    try:
        return np.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be in the processor's memory, and of a type that NumPy has; "
            f"this {type(given).__name__} cannot be read: {error}"
        ) from None
