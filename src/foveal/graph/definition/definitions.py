"""An operator's stages for given attributes and input types, shared by all nodes that are alike."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from foveal.core.forks import cached_without_lock
from foveal.core.limits import Limits, limits_in_force, require_room
from foveal.core.types import TensorType
from foveal.core.weak import InternTable
from foveal.graph.definition.access import AccessPattern, analyse
from foveal.graph.definition.arguments import spelling, with_inputs
from foveal.graph.definition.body import Body
from foveal.graph.definition.polymorphism import Instance
from foveal.graph.definition.stages import Stages
from foveal.ir.operations import Bounds
from foveal.ir.shapes import Dim, ShapeSpace, is_symbolic, key_of, map_dims, simplified
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed
from foveal.ops.definition import AnyOperator
from foveal.ops.nn.type_rules import TYPE_RULES

RECENT_DEFINITIONS = 256
DIGEST_BYTES = 16


class Definition:
    """An operator's results, in terms of a placeholder for each of `input_types`.

    In `arguments`, each input is a place in `input_types`. `key` spells out the operator, its
    arguments and the types, unless the arguments may change.

    Where a type rule gives the types of the results, the stages are traced only when they are
    first needed. Not so with symbolic extents, since tracing relies on the guards of the moment.
    An operator on images gets its types from its `instance`, whose stages serve every size.
    """

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        input_types: tuple[TensorType, ...],
        key: Hashable | None,
        space: ShapeSpace | None,
    ) -> None:
        self.operator, self.arguments, self.key = operator, arguments, key
        self._input_types, self._space = input_types, space
        self.is_symbolic = space is not None
        """Whether a `Dim` is among its arguments or the extents of its inputs."""
        self._checked_under: Limits | None = None
        self.types: tuple[TensorType, ...]
        self._computed_types: tuple[TensorType, ...]
        """The types of the results, and of the tensors on the way to them."""
        if key and not space and (rule := TYPE_RULES.get(operator)):
            with operator.named_in_errors():
                result = rule(**with_inputs(operator, arguments, lambda n: Tensor(*input_types[n])))
            self.types = self._computed_types = (_type_of(result),)
        else:
            instance = self.instance() if operator.takes_any_size else None
            body = instance.polymorphic.body if instance else self.body
            type_of = instance.type_of if instance else _type_of
            self.types = tuple(map(type_of, body.outputs))
            computed = map(type_of, filter(is_computed, body.tensors))
            self._computed_types = tuple({_key_of(each): each for each in computed}.values())

    @cached_without_lock
    def placeholders(self) -> tuple[Tensor, ...]:
        """A tensor without contents for each input."""
        return tuple([Tensor(*each) for each in self._input_types])

    @cached_without_lock
    def results(self) -> tuple[Tensor, ...]:
        """The operator's result stages, which read the `placeholders`."""
        if self.operator.takes_any_size:
            return self.instance().results_of(self.placeholders)
        given = with_inputs(self.operator, self.arguments, self.placeholders.__getitem__)
        return self.operator.define(given)

    @cached_without_lock
    def body(self) -> Body:
        return Body([(self.operator.name, self.results)], self.results)

    def instance(self, ranges: Sequence[Bounds] = ()) -> Instance:
        """The definition for images of every size. `ranges` may narrow what each input can hold."""
        ranges = tuple(ranges or (each.dtype.limits for each in self._input_types))
        if ranges not in self._instances:
            made = Instance(self.operator, self.arguments, self._input_types, ranges)
            self._instances[ranges] = made
        return self._instances[ranges]

    @cached_without_lock
    def _instances(self) -> dict[tuple[Bounds, ...], Instance]:
        return {}

    def require_room(self) -> None:
        """Checks its tensors against the limits. For symbolic sizes that is slow, so done once."""
        limits = limits_in_force()
        if self._checked_under is limits or (self._space and (self, limits) in self._space.memo):
            return
        for each in self._computed_types:
            require_room(each.shape, each.dtype.size)
        if self._space:  # The check is guarded, so a checkpoint must be able to roll it back.
            self._space.memo[self, limits] = None
        else:
            self._checked_under = limits

    @property
    def access(self) -> AccessPattern:
        """How it reads its inputs.

        For symbolic shapes the analysis relies on guards, so it is forgotten when a checkpoint
        rolls those back.
        """
        if not self._space:
            return self._fixed_access
        if self.body not in (memo := self._space.memo):
            memo[self.body] = analyse(self.placeholders, self.body)
        found: AccessPattern = memo[self.body]
        return found

    @cached_without_lock
    def _fixed_access(self) -> AccessPattern:
        return analyse(self.placeholders, self.body)

    @cached_without_lock
    def stages(self) -> Stages:
        return Stages(self.placeholders, self.results)

    @cached_without_lock
    def digest(self) -> bytes:
        """A digest of `key`. It outlasts the definition, so folded weights are found by it."""
        spelled = repr(self.key).encode() if self.key else os.urandom(DIGEST_BYTES)
        return hashlib.blake2b(spelled, digest_size=DIGEST_BYTES).digest()


def _type_of(tensor: Tensor) -> TensorType:
    shape: Any = tensor.shape
    return _simplified(TensorType(shape, tensor.dtype, tensor.quantization))


def _simplified(given: TensorType) -> TensorType:
    is_plain = not is_symbolic(given.shape)
    return given if is_plain else given._replace(shape=tuple(map(simplified, given.shape)))


def _key_of(given: TensorType) -> Hashable:
    """A hashable form of a type. Hashing a `Dim` itself would fix its value."""
    return (*map(key_of, given.shape), *given[1:]) if is_symbolic(given.shape) else given


_in_use: InternTable[int, Definition] = InternTable()
"""The definitions without symbols that something holds. Symbolic ones live in their shape space."""
_recent: deque[Definition] = deque(maxlen=RECENT_DEFINITIONS)
"""Keeps the latest alive. To keep all that passes replace would burden the garbage collector."""


def define(
    operator: AnyOperator, arguments: Mapping[str, Any], types: tuple[TensorType, ...]
) -> Definition:
    """The interned definition of an operator, for these arguments and input types.

    So repeated layers, rewritten nodes and the treatment of weights are each defined only once.
    """
    if space := _space_of(arguments, types):
        types = tuple(map(_simplified, types))
        arguments = {name: map_dims(simplified, given) for name, given in arguments.items()}
        space = _space_of(arguments, types)  # Guards may have fixed every `Dim`.
    make = functools.partial(Definition, operator, arguments, types, space=space)
    try:
        key = (
            operator.serial,
            *arguments,
            spelling(tuple(arguments.values())),
            *map(_key_of, types),
        )
    except TypeError:
        return make(None)
    if space:
        found: Definition = space.memo.get(key) or space.memo.setdefault(key, make(key))
        return found
    # The table takes only plain keys, so definitions whose keys collide lie in consecutive slots.
    slot = hash(key)
    while (found := _in_use.get(slot) or _in_use.setdefault(slot, make(key))).key != key:
        slot += 1
    _recent.append(found)
    return found


def _space_of(arguments: Mapping[str, Any], types: Sequence[TensorType]) -> ShapeSpace | None:
    """The shape space of any `Dim` in the arguments or the types."""
    pending = [*arguments.values(), *[each.shape for each in types]]
    for each in pending:
        if type(each) is Dim:
            return each.space
        if isinstance(each, (tuple, list)):
            pending += [item for item in each if type(item) is not int]
    return None
