"""What `@jit` on a method gives for an instance."""

from __future__ import annotations

import functools
import inspect
import os
from typing import TYPE_CHECKING, Any

from foveal.runtime.guards import Wrapper

if TYPE_CHECKING:
    from foveal.runtime.api.jit import Jitted
    from foveal.runtime.compile.plan import Plan
    from foveal.runtime.compile.profile import Profile


class Method(Wrapper):
    """A jitted function that is bound to an instance."""

    __slots__ = ("__func__", "__self__", "__weakref__")
    wrapped_attributes = ("__func__", "__self__")

    def __init__(self, function: Jitted, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self.__func__, self.__self__))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__._call(args, kwargs, None, self)

    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        return self.__func__.explain(self.__self__, *args, **kwargs)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        return self.__func__.profile(self.__self__, *args, **kwargs)

    def save_programs(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        examples = (self.__self__, *args) if args or kwargs else ()
        self.__func__.save_programs(path, *examples, **kwargs)
