"""Lets a command take a dataclass of flags as one parameter."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it, with a parameter for each field of each group."""
    own = _parameters(command)
    groups = {
        name: _parameters(parameter.annotation)
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def call(**given: Any) -> None:
        filled = {
            name: own[name].annotation(**{field: given.pop(field) for field in fields})
            for name, fields in groups.items()
        }
        command(**filled, **given)

    flat = [each for name in own for each in groups.get(name, {name: own[name]}).values()]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


def _parameters(subject: Any) -> dict[str, inspect.Parameter]:
    types = typing.get_type_hints(subject, include_extras=True)
    return {
        name: parameter.replace(annotation=types[name], kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(subject).parameters.items()
    }
