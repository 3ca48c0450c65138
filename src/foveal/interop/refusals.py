"""Names of another engine that Foveal lacks. They can be imported, and raise once they are used."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from foveal.core.errors import UnsupportedError


class RefusedClass(type):
    """A class whose constructor and public attributes all raise the same error when called."""

    _refuse: Callable[..., NoReturn]

    def __call__(cls, *args: Any, **named: Any) -> NoReturn:
        cls._refuse()

    def __getattr__(cls, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls._refuse


@dataclass(frozen=True)
class MissingFeature:
    """A feature that Foveal lacks. It makes the functions and classes that stand for it."""

    error: type[UnsupportedError]
    reason: str

    def function(self, name: str) -> Callable[..., NoReturn]:
        """A function, or a method, that raises the error when it is called."""

        def refuse(*args: Any, **named: Any) -> NoReturn:
            raise self.error(f"{name} is not implemented: {self.reason}")

        return refuse

    def class_(self, name: str) -> RefusedClass:
        """A class that raises the error when it is used."""
        return RefusedClass(name, (), {"_refuse": self.function(name)})
