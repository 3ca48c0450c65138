"""Makes the most of each gather, which costs a load per lane however little that load fetches.

So neighbouring bytes, such as the channels of the two pixels that a resize blends, are gathered as
one word and taken apart by shifts. Columns that turn out to be evenly spaced need no gather at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.backends.cpu.isel.x86.in_lane_shuffles import REGISTER_BYTES
from foveal.backends.cpu.isel.x86.lane_order import lane_order
from foveal.backends.cpu.target import GATHERED_BYTES, Target
from foveal.backends.lowering.loops.vectors import consecutive_from, is_gather, varying_part
from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.backends.lowering.rewrites.narrowing import ScratchTensor
from foveal.core.dtypes import INDEX, INT32, UINT16, UINT32, UINT64, DType
from foveal.ir.arithmetic import cast, equal, maximum, minimum, shuffle
from foveal.ir.expr import Cast, Expr, Load, Op, Ramp, Shuffle
from foveal.ir.index import as_index, split, volume, weighted_sum
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, replace

_Assume = Callable[[Expr], bool]


@dataclass(frozen=True)
class _Tap:
    """A gather, and the most that it can lie beyond the start of its neighbourhood."""

    access: Load
    position: int
    clamp: Expr | None


def in_order(offsets: Expr) -> tuple[Expr, Sequence[int]]:
    """A gather's offsets before any shuffle, and the order in which to take them, which is free."""
    widths = [source.lanes for source in offsets.args]
    if isinstance(offsets, Shuffle) and widths == [offsets.lanes]:
        return offsets.args[0], offsets.picks
    return offsets, range(offsets.lanes)


def listed_offsets(offsets: Expr) -> Load | None:
    """The load that a gather's offsets come from, apart from what is added to every lane."""
    varying = varying_part(offsets)
    source = varying.args[0] if isinstance(varying, Cast) else varying
    if type(source) is not Load or is_gather(source):
        return None
    return source if source.dtype is source.tensor.dtype is INT32 else None


def with_every_other_column(writes: Writes) -> tuple[Writes, list[Expr]]:
    """A fast path for a table that picks every other column, as in halving, and its conditions.

    The path's gathers are strided loads.
    """
    casts = (node for node in find(Cast, *expressions_of(writes)) if node.dtype is INDEX)
    picked = [node for node in casts if node.lanes > 1 and isinstance(node.args[0], Load)]
    if len(picked) != 1:
        return writes, []
    (columns,) = picked
    even = shuffle((columns,), (0,)) + 2 * Ramp(columns.lanes)
    return transformed(writes, lambda e: replace(e, {columns: even})), [equal(columns, even)]


def with_word_gathers(writes: Writes, target: Target, assume: _Assume = lambda _: False) -> Writes:
    """Gathers narrow elements as words, one word for all that lie close together.

    A word must not reach past its tensor. It is moved back where it would, unless the caller agrees
    to `assume` the condition under which it does not.
    """
    neighbourhoods: dict[object, list[_Tap]] = {}
    for access in find(Load, *expressions_of(writes)):
        is_narrow = access.dtype.is_integer and access.dtype.size < UINT32.size
        if is_narrow and consecutive_from(access.args[0]) is None:
            key, tap = _as_tap(access)
            neighbourhoods.setdefault((access.tensor, key), []).append(tap)
    extracted: dict[Load, Expr] = {}
    widened = {each.args[0]: each.dtype for each in find(Cast, *expressions_of(writes))}
    for taps in neighbourhoods.values():
        taps.sort(key=lambda tap: tap.position)
        while taps:
            shared = [tap for tap in taps if _shares_a_word(taps[0], tap)]
            working = widened.get(shared[0].access, UINT32) if target.permutes_halves else None
            extracted.update(_from_one_word(shared, assume, working))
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
    """A gather's neighbourhood, as a key, and its place there.

    Taps with equal keys differ by constants, inside or outside the clamp of a column.
    """
    terms, constant = split(access.args[0])
    clamps = [t for t, w in terms.items() if isinstance(t, Op) and t.name == "replicate" and w > 0]
    if not clamps:
        return weighted_sum(terms.items()), _Tap(access, constant, None)
    clamp = min(clamps, key=terms.__getitem__)
    weight, (inner, shift) = terms.pop(clamp), split(clamp.args[0])
    key = (weighted_sum(terms.items()), weight, weighted_sum(inner.items()), clamp.args[1])
    return key, _Tap(access, constant + weight * shift, clamp)


def _shares_a_word(first: _Tap, other: _Tap) -> bool:
    """Whether `other` always lies within the word that starts at `first`.

    Clamping can bring two columns together, so the constants alone must be in order too.
    """
    is_after = split(other.access.args[0])[1] >= split(first.access.args[0])[1]
    in_order = (
        other.clamp is None
        or first.clamp is None
        or ((other.clamp.args[0] - first.clamp.args[0]).bounds[0] >= 0)
    )
    distance = (other.position - first.position) * first.access.dtype.size
    return is_after and in_order and distance < GATHERED_BYTES


def _from_one_word(
    taps: Sequence[_Tap], assume: _Assume, working: DType | None
) -> dict[Load, Expr]:
    """Each tap's value, cut out of one gathered word.

    `working` is given for AVX2, as the type that the elements will be widened to.
    """
    first = taps[0].access
    tensor, dtype, (start,) = first.tensor, first.dtype, first.args
    reach = (taps[-1].position - taps[0].position + 1) * dtype.size
    word_type = UINT32 if reach <= UINT32.size else UINT64
    per_word = word_type.size // dtype.size
    covers_word = any((tap.access.args[0] - start).bounds[0] == per_word - 1 for tap in taps)
    safe_start, last = start, span_of(tensor) - per_word
    # A line buffer has room after its last row.
    if not (covers_word or isinstance(tensor, ScratchTensor) or assume(start <= last)):
        safe_start = minimum(start, maximum(last, 0))
    places = [(tap.access.args[0] - safe_start).bounds for tap in taps]
    if working and start.lanes == REGISTER_BYTES // UINT16.size and all(a == b for a, b in places):
        narrowest = UINT16 if working.size == UINT16.size else UINT32
        pieces = _in_pieces(tensor, safe_start, word_type, narrowest)
        bits = (divmod(int(place) * dtype.bits, narrowest.bits) for place, _ in places)
        elements = (cast(pieces[number] >> shift, dtype) for number, shift in bits)
        return dict(zip((tap.access for tap in taps), elements, strict=True))
    word = load(tensor, (safe_start,), word_type)

    def element(offset: Expr) -> Expr:
        """The channels of one pixel share the shift that differs from lane to lane."""
        constant = (split(offset)[1] - split(start)[1]) % (UINT32.size // dtype.size)
        pixel = word >> cast((offset - constant - safe_start) * dtype.bits, word_type)
        return cast(cast(pixel, UINT32) >> constant * dtype.bits, dtype)

    return {tap.access: element(tap.access.args[0]) for tap in taps}


def _in_pieces(tensor: Tensor, start: Expr, word_type: DType, narrowest: DType) -> list[Expr]:
    """Gathers words, and halves them until they are of the `narrowest` type, the lowest first.

    AVX2 narrows two registers into one by halves, which permutes the lanes. They are gathered in
    the order that this puts right.
    """
    types = [t for t in (UINT32, UINT16) if narrowest.size <= t.size < word_type.size]
    permutations = [lane_order(start.lanes, 2 * each.size, each.size) for each in types]
    order = np.arange(start.lanes)
    for permutation in reversed(permutations):
        order = order[list(permutation)]
    pieces = [load(tensor, (shuffle((start,), tuple(order.tolist())),), word_type)]
    for each, permutation in zip(types, permutations, strict=True):
        halves = (cast(piece >> shift, each) for piece in pieces for shift in (0, each.bits))
        pieces = [shuffle((half,), permutation) for half in halves]
    return pieces


def span_of(tensor: Tensor) -> Expr:
    """The number of elements from a tensor's first to just past its last, gaps included."""
    if tensor.pitch is None:
        return as_index(tensor.size)
    return (tensor.shape[0] - 1) * tensor.pitch + volume(tensor.shape[1:])
