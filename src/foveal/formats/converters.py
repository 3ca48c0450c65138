"""Tables of converters, each of which restates one operator of a format in Foveal's own.

A converter's signature says all that it implements: a positional parameter for each input, a named
one for each attribute, and a `Literal` where only some values will do. Whatever else a file asks
for is refused when it is loaded, so nothing can be ignored by oversight.

It may also name `output_count`, the number of outputs that the file wants, and `stream`, a stream
of random numbers. For TFLite there are `out`, the first output as declared, and `intermediates`.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from foveal.core.errors import ModelError, UnsupportedError
from foveal.graph.graph import Value
from foveal.graph.trace.network import Key

Build: TypeAlias = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Build)

_CALLS_KEPT = 16
_ACCEPTED_FOR: dict[Any, Any] = {
    bool: int,
    int: int,
    float: int | float,
    NoneType: NoneType,
    Value: Value,
}


class Converter:
    """A function that converts one operator, with the checks that its signature implies."""

    def __init__(self, function: Build) -> None:
        self._function = function
        self._check_call = functools.lru_cache(_CALLS_KEPT)(self._require_arguments)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function, eval_str=True)

    @property
    def draws(self) -> bool:
        """Whether what `bind` gives also takes a stream of random numbers, as `stream`."""
        return "stream" in self._signature.parameters

    def bind(
        self, inputs: Sequence[Key | None], attributes: Mapping[str, Any], offers: Mapping[str, Any]
    ) -> Build:
        """The converter as a function of its inputs alone, once its signature admits this use.

        The converter must take every one of `attributes`, and takes those `offers` that it names.
        """
        parameters = self._signature.parameters
        offers = {**offers, "stream": None}
        given = {**attributes, **{name: offers[name] for name in offers if name in parameters}}
        missing = [
            f"{name}={value!r}" if name in parameters else f"attribute {name!r}"
            for name, value in given.items()
            if name not in parameters or not _admits(parameters[name], value)
        ]
        missing += self._surplus(inputs)
        if missing:
            raise UnsupportedError(" and ".join(missing))
        for name, value in attributes.items():
            if not _is_of_type(value, parameters[name].annotation):
                raise ModelError(f"its attribute {name!r} cannot be {value!r:.40}")
        self._check_call(len(inputs), *given)
        return functools.partial(self._function, **given)

    def _require_arguments(self, input_count: int, *names: str) -> None:
        """Raises unless so many inputs and these attributes give each parameter one value."""
        try:
            self._signature.bind(*range(input_count), **dict.fromkeys(names))
        except TypeError as error:
            raise ModelError(str(error)) from None

    def _surplus(self, inputs: Sequence[Key | None]) -> list[str]:
        """The inputs that have no parameter. Raises if one that is needed is absent."""
        places = [p for p in self._signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        if places and places[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            places += places[-1:] * len(inputs)
        for place, key in zip(places, inputs, strict=False):
            if key is None and place.default is place.empty:
                raise ModelError(f"its input {place.name!r} is absent")
        return [f"input {number}" for number in range(len(places), len(inputs))]


def _admits(parameter: inspect.Parameter, value: Any) -> bool:
    """Whether `value` is one of a `Literal` parameter's choices. Any other admits all."""
    annotation = parameter.annotation
    return get_origin(annotation) is not Literal or value in get_args(annotation)


def _is_of_type(value: Any, annotation: Any) -> bool:
    """Whether an attribute's value fits its annotation, as no schema checks those of extensions.

    Only numbers and lists are checked, since values of other types come from the reader itself.
    """
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_is_of_type(value, member) for member in members)
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_is_of_type(v, *members) for v in value)
    return isinstance(value, _ACCEPTED_FOR.get(annotation, object))


class Converters:
    """The converters of some operators, by name and by the versions to which each applies."""

    def __init__(self, families: Iterable[Converters] = ()) -> None:
        self._versions: dict[str, dict[tuple[int, float], Converter]] = {}
        for family in families:
            for name, versions in family._versions.items():
                self._versions.setdefault(name, {}).update(versions)

    def __call__(
        self, name: str, since: int = 0, until: float = math.inf
    ) -> Callable[[Function], Function]:
        """Decorates the converter of an operator, for versions from `since` and before `until`."""

        def register(function: Function) -> Function:
            self._versions.setdefault(name, {})[since, until] = Converter(function)
            return function

        return register

    def add(self, functions: Mapping[str, Build]) -> None:
        """Registers converters by name, for every version."""
        for name, function in functions.items():
            self(name)(function)

    @property
    def names(self) -> list[str]:
        return sorted(self._versions)

    def find(self, name: str, version: int = 0) -> Converter:
        """The converter for a version of an operator. Raises `UnsupportedError` without one.

        Of several that apply, it is the one that begins last, and then the one that ends first.
        """
        versions = self._versions.get(name, {})
        spans = [(since, until) for since, until in versions if since <= version < until]
        if not spans:
            raise UnsupportedError
        return versions[max(spans, key=lambda span: (span[0], -span[1]))]
