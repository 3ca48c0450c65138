"""Trees: the nested tuples, lists and dicts that a function's arguments and results come in."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from foveal.core.errors import InputError

PLAIN_TYPES = frozenset({int, bool, str, type(None)})
"""The types whose values are their own signature."""


def is_named_tuple(tree: Any) -> bool:
    return isinstance(tree, tuple) and hasattr(tree, "_make")


def map_leaves(tree: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested tuples, lists and dicts, with `convert` applied to everything else."""
    if is_named_tuple(tree):
        return tree._make(map_leaves(item, convert) for item in tree)
    if type(tree) in (tuple, list):
        return type(tree)([map_leaves(item, convert) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(item, convert) for key, item in tree.items()}
    return convert(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(tree, leaves.append)
    return leaves


def is_same_tree(one: Any, other: Any) -> bool:
    """Whether two trees have the same structure, and the very same leaves."""
    if type(one) is not type(other):
        return False
    if type(one) is dict:
        return list(one) == list(other) and all(map(is_same_tree, one.values(), other.values()))
    if type(one) in (tuple, list) or is_named_tuple(one):
        return len(one) == len(other) and all(map(is_same_tree, one, other))
    return one is other


def tree_signature(tree: Any, describe: Callable[[Any], Hashable | None]) -> Hashable:
    """A key that is equal for trees which trace alike.

    `describe` answers for tensors, and meets them in the order of `map_leaves`.
    """
    described = describe(tree)
    if described is not None:
        return described
    kind: Any = type(tree)
    if kind in (tuple, list) or is_named_tuple(tree):
        return (kind, *[tree_signature(item, describe) for item in tree])
    if kind is dict:
        return (kind, *[(key, tree_signature(item, describe)) for key, item in tree.items()])
    if kind in (float, slice):
        return kind, repr(tree)  # 0.0 equals -0.0, NaN equals nothing, and slices do not hash.
    try:
        hash(tree)
    except (TypeError, ValueError):
        raise InputError(
            f"an argument must be an array or hashable, and this {kind.__name__} is neither"
        ) from None
    return kind, tree
