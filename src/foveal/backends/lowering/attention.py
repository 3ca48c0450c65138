"""Attention, as the stages of a body spell it: weights from a softmax of products, times values.

It is found by that structure alone, so the operator and a model's own layers look the same. A
template may then compute it a block of keys at a time, and never store the scores.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from foveal.backends.lowering.gemm.products import multiplicands
from foveal.backends.lowering.loops.axes import non_unit_axes
from foveal.backends.lowering.loops.writes import Write, substitute_writes
from foveal.backends.lowering.stages import (
    flatten,
    inline_cheap,
    inline_to_reduction,
    store_address,
)
from foveal.core.dtypes import BOOL, INT32
from foveal.graph.definition.body import Body
from foveal.ir.arithmetic import cast, const, is_nan, not_equal, select
from foveal.ir.expr import Axis, Cast, Const, Expr, Extent, Load, Reduce, Var
from foveal.ir.index import as_index, division_parts, known, stride
from foveal.ir.tensor import Stage, Tensor, reduce_over
from foveal.ir.traverse import (
    find,
    inline,
    is_op,
    outside_reductions,
    reduces,
    replace,
    substitute,
    substitute_all,
    tensors_read,
    upstream,
    walk,
)

MOST_DEPTH = 1024
"""The longest query or value, of which a template keeps several at hand."""


class Attention(NamedTuple):
    """A stage in the form of attention. Every expression may also depend on `batch`.

    product = sum(queries[query, depth] * keys[key, depth] over depth)
    power = exp(score(product, query, key) - any peak that keeps it finite)
    total = sum(power over key)
    weighted = sum(power * values[key, column] over key)
    write(weighted, total)
    """

    batch: Sequence[Axis]
    query: Axis
    """The axis whose positions share their keys and values. It may have just one."""
    key: Axis
    depth: Axis
    column: Axis
    queries: Expr
    keys: Expr
    values: Expr
    product: Var
    score: Expr
    """The product with its scale and masks. A hidden key scores minus infinity."""
    weighted: Var
    total: Var
    """It is zero, as `weighted` is, where a query sees no key."""
    write: Write

    @property
    def is_seen(self) -> Expr:
        """A test, free of the product, that fails only where the score is minus infinity."""
        return _may_be_finite(self.score, self.product)

    def is_seen_by_any(self, query: Callable[[Extent], Expr], rows: int) -> Expr:
        """A test that fails only for a key that is hidden from `query(row)` in all the rows.

        The queries must be in order, so that a linear comparison needs only the first and last.
        """

        def by_any(test: Expr) -> Expr:
            if is_op(test, "and"):
                return by_any(test.args[0]) & by_any(test.args[1])
            if self.query not in test.free:
                return test
            is_order = is_op(test, "lt") or is_op(test, "le")
            if is_order and all(stride(side, self.query) is not None for side in test.args):
                first, last = (substitute(test, {self.query: query(n)}) for n in (0, rows - 1))
                return first | last
            sees = cast(substitute(test, {self.query: query(row := Axis(rows))}), INT32)
            return reduce_over("max", [row], sees) > 0

        return by_any(self.is_seen)

    def by_grouped_heads(self, most: int) -> Attention:
        """The same, with `query` in the batch, and in its place the heads that share their keys."""
        batch, within, values = [*self.batch, self.query], Axis(1), dict[Axis, Expr]()
        for place, head in enumerate(self.batch):
            if (size := _group_size(head, self.keys, self.values)) and size <= most:
                batch[place], within = Axis(known(head.extent) // size), Axis(size)
                values = {head: batch[place] * size + within}
                break
        operands = self.queries, self.keys, self.values, self.score
        queries, keys, own_values, score = substitute_all(operands, values)
        return self._replace(
            batch=non_unit_axes(batch),
            query=within,
            queries=queries,
            keys=keys,
            values=own_values,
            score=score,
            write=substitute_writes([self.write], values)[0],
        )


def _may_be_finite(score: Expr, product: Var) -> Expr:
    """A test, free of the product, that fails only where a score is minus infinity."""
    if is_op(score, "select") and product not in (condition := score.args[0]).free:
        chosen, otherwise = (_may_be_finite(each, product) for each in score.args[1:])
        return chosen if chosen is otherwise else condition & chosen | ~condition & otherwise
    if is_op(score, "add"):
        return functools.reduce(Expr.__and__, (_may_be_finite(e, product) for e in score.args))
    if isinstance(_unrounded(score), Load | Const):
        return not_equal(score, -math.inf)
    return const(True, BOOL)


def _group_size(head: Axis, *shared: Expr) -> int | None:
    """How many neighbours along an axis have the same `shared`, if more than one do."""
    if not isinstance(head.extent, int):
        return None
    divisions = (division_parts(node, "div") for node in walk(*shared))
    sizes = [parts[1] for parts in divisions if parts and parts[0] is head]
    for size in (head.extent, *sizes):
        within = Axis(size)
        split = substitute_all(shared, {head: Axis(head.extent // size) * size + within})
        if not head.extent % size and all(within not in each.free for each in split):
            return size
    return None


class _Softmax(NamedTuple):
    """Weights of the form `exp(score - peak) / divisor(total)`."""

    score: Expr
    divided: Callable[[Expr, Expr], Expr]
    """The weighted mean, from the weighted sum and the total of the powers."""


def match_attention(stage: Stage) -> Attention | None:
    """The stage as attention, if it is that."""
    if sum(map(reduces, upstream(stage))) < 4:  # Two products, the peaks and the totals.
        return None
    body = inline_to_reduction(stage)
    if not find(Reduce, body):  # The heads may be stored in another order.
        body = _without_plain_stages(body)
        body = inline(body, lambda access: _fills(access, stage), outside_reductions)
    sums = find(Reduce, body)
    factors = multiplicands(sums[0]) if len(sums) == 1 else None
    if not factors or len(sums[0].axes) != 1 or not _starts_at_zero(sums[0]):
        return None
    ways = (_with_weights(stage, body, *order) for order in (factors, factors[::-1]))
    return next(filter(None, ways), None)


def unstored_scores(body: Body) -> set[Tensor]:
    """The tensors of a body that attention's templates never store, whatever their size."""

    def survey() -> set[Tensor]:
        unstored = set[Tensor]()
        for stage in body.outputs:
            if isinstance(stage, Stage) and (found := match_attention(stage)):
                operands = found.queries, found.keys, found.values, found.score, found.write.value
                unstored |= {*upstream(stage)} - {stage, *upstream(*tensors_read(*operands))}
        return unstored

    return body.remembered(unstored_scores, survey)


def _with_weights(stage: Stage, body: Expr, weights: Expr, values: Expr) -> Attention | None:
    (outer,) = find(Reduce, body)
    (key,) = outer.axes
    if not (softmax := _as_softmax(_without_plain_stages(weights), key)):
        return None
    score = _without_plain_stages(inline(softmax.score, _is_product, outside_reductions))
    products = find(Reduce, score)
    if len(products) != 1 or len(products[0].axes) != 1 or not _starts_at_zero(products[0]):
        return None
    (inner,), values = products, flatten(inline_cheap(values))
    queries, keys = sorted(multiplicands(inner) or (inner, inner), key=lambda e: key in e.free)
    queries, keys = _with_scale_on_queries(flatten(queries), flatten(keys))
    axes = non_unit_axes(stage.axes)
    columns = [axis for axis in axes if axis not in score.free]
    if (
        len(columns) != 1
        or key in queries.free
        or key not in keys.free
        or inner.dtype is not outer.dtype
        or not all(
            isinstance(a.extent, int) and a.extent <= MOST_DEPTH for a in (*columns, *inner.axes)
        )
    ):
        return None
    sharing = [axis for axis in axes if axis not in {*columns, *keys.free, *values.free}]
    query = sharing[-1] if sharing else Axis(1)
    product, weighted, total = (Var(name, outer.dtype) for name in ("product", "weighted", "total"))
    element = inline_cheap(replace(body, {outer: softmax.divided(weighted, total)}))
    return Attention(
        [axis for axis in axes if axis not in (query, *columns)],
        query,
        key,
        inner.axes[0],
        columns[0],
        queries,
        keys,
        values,
        product,
        flatten(replace(score, {inner: product})),
        weighted,
        total,
        Write(*store_address(stage, stage.position), flatten(element)),
    )


def _fills(access: Load, stage: Stage) -> bool:
    """Whether a load is of a product that has as many elements as the stage."""
    return _is_product(access) and as_index(access.tensor.size) is as_index(stage.size)


def _starts_at_zero(total: Reduce) -> bool:
    return isinstance(total.initial, Const) and total.dtype.is_float and not total.initial.value


def _is_product(access: Load) -> bool:
    source = access.tensor
    return isinstance(source, Stage) and any(map(multiplicands, find(Reduce, source.body)))


def _without_plain_stages(expr: Expr) -> Expr:
    return inline(expr, lambda access: not reduces(access.tensor))


def _as_softmax(weight: Expr, key: Axis) -> _Softmax | None:
    """A weight as that of a softmax along `key`, which may be rounded, or zero in place of NaN."""
    weight, zeroes_nan = _unrounded(weight), False
    if is_op(weight, "select") and weight.args[0] is is_nan(weight.args[2]):
        fill, weight = weight.args[1], _unrounded(weight.args[2])
        if not (zeroes_nan := isinstance(fill, Const) and not fill.value):
            return None
    if not is_op(weight, "div") or not is_op(power := weight.args[0], "exp"):
        return None
    divisor, (shifted,) = weight.args[1], power.args
    if not is_op(shifted, "sub") or key in divisor.free or len(find(Load, divisor)) != 1:
        return None
    (score, peak), (total,) = shifted.args, find(Load, divisor)
    highest, whole = _reduction_of(peak, "max", score, key), _reduction_of(total, "add", power, key)
    if highest is None or whole is None or not _starts_at_zero(whole):
        return None
    # From minus infinity, a query that sees nothing has a total of NaN, where ours is zero.
    lowest = float(np.finfo(score.dtype.numpy).min)
    floors = (lowest, -math.inf) if divisor is total else (lowest,)
    if not isinstance(highest.initial, Const) or highest.initial.value not in floors:
        return None
    if zeroes_nan and divisor is not total:
        return None

    def divided(weighted: Expr, own_total: Expr) -> Expr:
        mean = weighted / replace(divisor, {total: own_total})
        return select(own_total > 0, mean, 0) if zeroes_nan else mean

    return _Softmax(score, divided)


def _unrounded(value: Expr) -> Expr:
    while isinstance(value, Cast) and value.args[0].dtype.is_float:
        value = value.args[0]
    return value


def _reduction_of(statistic: Expr, kind: str, term: Expr, key: Axis) -> Reduce | None:
    """What a load stands for, if that is the reduction of `term` along all of `key`."""
    found = inline(statistic, lambda access: access is statistic, outside_reductions)
    if not isinstance(found, Reduce) or found.kind != kind or len(found.axes) != 1:
        return None
    (own,) = found.axes
    is_along_key = as_index(own.extent) is as_index(key.extent)
    is_same = is_along_key and substitute(_without_plain_stages(found.term), {own: key}) is term
    return found if is_same else None


def _with_scale_on_queries(queries: Expr, keys: Expr) -> tuple[Expr, Expr]:
    """The operands, with any constant factor taken off the keys, so that those are read as is."""
    while is_op(keys, "mul") and isinstance(keys.args[1], Const):
        keys, queries = keys.args[0], queries * keys.args[1]
    return queries, keys
