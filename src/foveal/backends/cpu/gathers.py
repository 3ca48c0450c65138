"""Makes the most of each gather, which fetches 32 bits per lane whatever the element's width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.cpu.instructions import PERMUTE_BYTES
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.narrowing import Scratch
from foveal.backends.lowering.vectors import consecutive_from
from foveal.backends.lowering.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, UINT8, UINT32
from foveal.ir.arithmetic import cast, maximum, minimum, select
from foveal.ir.expr import Cast, Expr, Load, Op, Ramp
from foveal.ir.index import as_index, split, volume, weighted_sum
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, replace, rewrite

WORD_BYTES = UINT32.size


def with_tables_in_registers(writes: Writes, target: Target) -> Writes:
    """Looks bytes up in a table of 256 by two permutes, where the processor has those."""
    lanes = target.lanes(UINT8)

    def permuted(node: Expr) -> Expr | None:
        if not isinstance(node, Load) or node.lanes != lanes or not is_byte_lookup(node):
            return None
        code = cast(node.args[0], UINT8)
        quarters = [load(node.tensor, (Ramp(lanes) + start,)) for start in range(0, 256, lanes)]
        low, high = (Op(PERMUTE_BYTES, (*quarters[n : n + 2], code), node.dtype) for n in (0, 2))
        return select(code < 128, low, high)

    return transformed(writes, lambda e: rewrite(e, permuted)) if target.permutes_bytes else writes


def is_byte_lookup(access: Load) -> bool:
    is_byte_table = (
        access.tensor.size == 256 and access.dtype.size == 1 and access.dtype is not BOOL
    )
    return is_byte_table and isinstance(access.args[0], Cast)


@dataclass(frozen=True)
class _Tap:
    """A gather, and the most that it can lie beyond the start of its neighbourhood."""

    access: Load
    position: int
    clamp: Expr | None


def with_word_gathers(writes: Writes) -> Writes:
    """Gathers narrow elements as words, one word for all that lie close together."""
    neighbourhoods: dict[object, list[_Tap]] = {}
    for access in find(Load, *expressions_of(writes)):
        is_narrow = access.dtype.is_integer and access.dtype.size < WORD_BYTES
        if is_narrow and consecutive_from(access.args[0]) is None:
            key, tap = _as_tap(access)
            neighbourhoods.setdefault((access.tensor, key), []).append(tap)
    extracted: dict[Load, Expr] = {}
    for taps in neighbourhoods.values():
        taps.sort(key=lambda tap: tap.position)
        while taps:
            shared = [tap for tap in taps if _shares_a_word(taps[0], tap)]
            extracted.update(_from_one_word([tap.access for tap in shared]))
            taps[:] = [tap for tap in taps if tap not in shared]
    # An index may itself come from a gather, so replacements are applied within each other.
    for access in find(Load, *expressions_of(writes)):
        if access in extracted:
            inner = {
                other: extracted[other] for other in find(Load, *access.args) if other in extracted
            }
            extracted[access] = replace(extracted[access], inner)
    return transformed(writes, lambda expr: replace(expr, extracted)) if extracted else writes


def _as_tap(access: Load) -> tuple[object, _Tap]:
    """Taps with equal keys differ by constants, inside or outside the clamp of a column."""
    terms, constant = split(access.args[0])
    clamps = [t for t, w in terms.items() if isinstance(t, Op) and t.name == "replicate" and w > 0]
    if not clamps:
        return weighted_sum(terms.items()), _Tap(access, constant, None)
    clamp = min(clamps, key=terms.__getitem__)
    weight, (inner, shift) = terms.pop(clamp), split(clamp.args[0])
    key = (weighted_sum(terms.items()), weight, weighted_sum(inner.items()), clamp.args[1])
    return key, _Tap(access, constant + weight * shift, clamp)


def _shares_a_word(first: _Tap, other: _Tap) -> bool:
    """Clamping can bring two columns together, so the constants alone must be in order too."""
    is_after = split(other.access.args[0])[1] >= split(first.access.args[0])[1]
    in_order = (
        other.clamp is None
        or first.clamp is None
        or ((other.clamp.args[0] - first.clamp.args[0]).bounds[0] >= 0)
    )
    distance = (other.position - first.position) * first.access.dtype.size
    return is_after and in_order and distance < WORD_BYTES


def _from_one_word(accesses: Sequence[Load]) -> dict[Load, Expr]:
    tensor, dtype, (start,) = accesses[0].tensor, accesses[0].dtype, accesses[0].args
    per_word = WORD_BYTES // dtype.size
    covers_word = any((access.args[0] - start).bounds[0] == per_word - 1 for access in accesses)
    # A ring has room after its last row; in anything else, the last word ends at the last element.
    is_safe = covers_word or isinstance(tensor, Scratch)
    safe_start = start if is_safe else minimum(start, maximum(_span(tensor) - per_word, 0))
    word = load(tensor, (safe_start,), UINT32) >> cast(start - safe_start, UINT32) * dtype.bits
    return {
        access: cast(word >> cast(access.args[0] - start, UINT32) * dtype.bits, dtype)
        for access in accesses
    }


def _span(tensor: Tensor) -> Expr:
    """Elements from the first to just past the last."""
    if tensor.pitch is None:
        return as_index(tensor.size)
    return (tensor.shape[0] - 1) * tensor.pitch + volume(tensor.shape[1:])
