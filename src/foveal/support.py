"""`supports`: asks one back end about a model or an operator, and compiles nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foveal.backends.registry import canonical_name, open_backend
from foveal.core.errors import DeviceError, InputError, UnsupportedError
from foveal.core.quantization import Quantized
from foveal.core.types import TensorSpec
from foveal.formats.source import PathOrBytes
from foveal.loading import load
from foveal.runtime.api.direct import Direct
from foveal.runtime.api.jit import jit
from foveal.runtime.capture.trees import map_leaves
from foveal.runtime.options import current_options, options
from foveal.runtime.reports.plan import Plan


@dataclass(frozen=True)
class Support:
    """The answer of `supports`: true if the back end can do all the work, else with `reasons`."""

    reasons: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.reasons

    def __str__(self) -> str:
        return "yes" if self else f"no: {'; '.join(self.reasons)}"


def supports(
    backend: str, subject: PathOrBytes | Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Support:
    """Whether `backend` alone can run a model file, or a call of an operator or function.

    The other arguments are those of the call, or a model's example inputs. A `TensorSpec` may stand
    for any array. A damaged file or a wrong argument raises its usual error.
    """
    if not isinstance(backend, str):
        raise InputError(f"supports takes the name of a back end first, not {backend!r:.60}")
    if absence := _why_absent(backend):
        return Support((absence,))
    args, kwargs = map_leaves((args, kwargs), _stand_in)
    try:
        # `reference` takes whatever is refused, so the plan lists every refusal.
        with options(backends=[backend, "reference"], fallback=False):
            plan = _plan(subject, args, kwargs)
    except UnsupportedError as error:
        return Support((str(error),))
    return Support(tuple(dict.fromkeys(map(str, plan.refusals))))


def _why_absent(backend: str) -> str | None:
    try:
        name = canonical_name(backend)
    except InputError:
        return f"the back end {backend!r} is not installed"
    try:
        open_backend(name, current_options().thread_count)
    except ImportError as error:
        return f"the back end {backend!r} is not installed whole: {error}"
    except DeviceError as error:
        return f"the back end {backend!r} has no device: {error}"
    return None


def _plan(
    subject: PathOrBytes | Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Plan:
    if isinstance(subject, Direct):
        return subject.explain(*args, **kwargs)
    if callable(subject):
        # A jitted function or a model joins this trace, so its own back ends play no part.
        return jit(lambda *a, **k: subject(*a, **k)).explain(*args, **kwargs)
    if kwargs:
        raise InputError(f"a model takes its example inputs in order or in a dict: {list(kwargs)}")
    return load(subject).explain(*args)


def _stand_in(leaf: Any) -> Any:
    """Zeros that take no memory in place of a `TensorSpec`. Any other leaf stays as it is."""
    if not isinstance(leaf, TensorSpec):
        return leaf
    shape = [extent for extent in leaf.shape if extent is not None]
    if len(shape) != len(leaf.shape):
        raise InputError(f"{leaf.name!r} is {leaf}, but a query needs every extent")
    zeros = np.broadcast_to(np.zeros((), leaf.dtype), shape)
    held = leaf.quantization
    return Quantized(zeros, held.scale, held.zero_point, held.axis or 0) if held else zeros
