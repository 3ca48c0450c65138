"""Symbolic sizes against plain integers: wherever the guards pass, the two must agree."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from foveal.core.dtypes import FLOAT32, INT64
from foveal.core.symbols import LARGEST_EXTENT, Symbol
from foveal.ir.arithmetic import cast, const, op
from foveal.ir.expr import Axis, Dimension
from foveal.ir.index import as_index, ravel, unravel
from foveal.ir.shapes import (
    ShapeSpace,
    certainly_at_most,
    certainly_equal,
    is_symbolic,
    larger,
    simplified,
    smaller,
)
from foveal.ir.shapes.functions import guard_function, shape_function
from foveal.ir.shapes.reading import size_of
from foveal.ir.traverse import resolve
from foveal.ops.indexing import broadcast_position, broadcast_shape
from foveal.ops.spans import Span

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
QUESTIONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]
ON_FLOATS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "round": np.rint,
}


def traced(*examples):
    space = ShapeSpace()
    return space, space.add(examples, [Symbol(place, 8) for place in range(len(examples))])


def admitted(space, largest=6):
    guards = guard_function(space)
    calls = itertools.product(range(largest), repeat=len(space.dimensions))
    return [call for call in calls if all(guards(call))]


def random_program(rng):
    """Each step applies a function to two earlier sizes, or to one and a constant."""
    functions = [*ARITHMETIC, *ARITHMETIC, smaller, larger, smaller, larger, *QUESTIONS]
    functions += [operator.eq, lambda a, _: abs(a), lambda a, _: bool(a)]
    functions += [lambda a, _: int(a)] * (rng.random() < 0.2)

    def constant():
        return rng.choice([*range(-2, 7), *range(5), -(2**63), 2**63 - 1])

    return [
        (rng.choice(functions), rng.random(), rng.choice([rng.random(), constant()]))
        for _ in range(rng.randint(4, 14))
    ]


def run(program, dimensions):
    sizes, answers = list(dimensions), []
    for function, *picks in program:
        operands = [sizes[int(p * len(sizes))] if type(p) is float else p for p in picks]
        try:
            result = function(*operands)
        except ZeroDivisionError:
            result = None
        (answers if result is None or type(result) is bool else sizes).append(result)
    return sizes, answers


def check_random_program(seed):
    rng = random.Random(seed)
    program = random_program(rng)
    space, dims = traced(*(rng.choice([0, 1, 1, 2, 3, 3, 4, 5]) for _ in range(3)))
    sizes, answers = run(program, dims)
    formulas, given = list(map(as_index, sizes)), rng.randrange(len(sizes))
    function, ranges = shape_function(sizes), list(map(space.bounds_of, formulas))
    narrowed = space.ranges_given([formulas[given]])
    unknowns = shape_function(narrowed)
    pairs = list(itertools.combinations(range(len(sizes)), 2))
    equal = [(a, b) for a, b in pairs if certainly_equal(sizes[a], sizes[b])]
    ordered = [(a, b) for a, b in pairs if certainly_at_most(sizes[a], sizes[b])]
    calls = admitted(space)
    assert tuple(space.dimensions) in calls
    for call in calls:
        plain, plain_answers = run(program, call)
        assert (function(call), answers) == (plain, plain_answers)
        assert all(low <= size <= high for size, (low, high) in zip(plain, ranges, strict=True))
        assert all(plain[a] == plain[b] for a, b in equal)
        assert all(plain[a] <= plain[b] for a, b in ordered)
        if plain[given] > 0:
            values = zip(unknowns(call), narrowed.values(), strict=True)
            assert all(low <= value <= high for value, (low, high) in values)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_every_size_and_answer_holds_wherever_the_guards_pass(first):
    for seed in range(first, first + 100):
        check_random_program(seed)


def random_float(rng, depth):
    """A function of `sizes` and of `do`, which takes the name of an operation and its operands."""
    if not depth:
        choice = rng.choice([0, 1, 0, 1, 0.7, -0.3, 0.5, 3.0, 1333.0, 1e-3])
        return lambda do, sizes: sizes[choice] if type(choice) is int else do("const", choice)
    name = rng.choice([*ON_FLOATS, "mul", "div"])
    operands = [random_float(rng, rng.randrange(depth)) for _ in range(ON_FLOATS[name].nin)]
    return lambda do, sizes: do(name, *(each(do, sizes) for each in operands))


def in_numpy(name, *operands):
    return np.float32(*operands) if name == "const" else ON_FLOATS[name](*operands)


def in_the_ir(name, *operands):
    return const(*operands, FLOAT32) if name == "const" else op(name, *operands)


@np.errstate(all="ignore")
def test_sizes_that_are_computed_in_float32_round_as_it_does():
    compared = 0
    for rng in map(random.Random, range(400)):
        function = random_float(rng, 4)
        calls = [[rng.randrange(rng.choice([4, 50, 3000])) for _ in range(2)] for _ in range(30)]
        space, sizes = traced(*calls[0])
        floats = [cast(cast(size, INT64), FLOAT32) for size in sizes]
        size = shape_function([size_of(cast(function(in_the_ir, floats), INT64))])
        guards = guard_function(space)
        for call in (call for call in calls if all(guards(call))):
            if abs(expected := function(in_numpy, np.float32(call))) < 2**62:
                assert size(call) == [int(expected)]
                compared += 1
    assert compared > 9000


def test_a_range_beyond_64_bits_does_not_wrap():
    space, (a, b, c, total) = traced(1, 1, 1, 4)
    assert larger(a * b * c, 4) == total
    assert shape_function([total])([1, 1, 5, 5]) == [5]
    assert (1, 1, 5, 5) in admitted(space)


def test_arithmetic_records_no_guard():
    space, (n, m) = traced(1, 1)
    sizes = [np.int64(3) * n + m, (n + 1) // 2, n % 4, smaller(n, m), math.ceil(n), *divmod(n, 3)]
    assert not space.guards
    assert shape_function(sizes)([7, 2]) == [23, 4, 3, 2, 7, 2, 1]


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        range,
        np.array,
        lambda n: n / 2,
        lambda n: np.ones(2) * n,
        lambda n: 1 << n,
    ],
)
def test_any_other_use_fixes_a_dimension(use):
    space, (n,) = traced(3)
    np.testing.assert_equal(use(n), use(3))
    assert admitted(space) == [(3,)]


def test_dimensions_outside_the_range_of_a_symbol_are_refused():
    guards = guard_function(traced(3)[0])
    passes = [all(guards([n])) for n in (-1, 0, LARGEST_EXTENT, LARGEST_EXTENT + 1)]
    assert passes == [False, True, True, False]


def test_a_limit_is_kept_if_the_one_that_seems_to_imply_it_relies_on_it():
    space, (n,) = traced(2)
    assert n <= 5
    assert n + (5 - n) // 2 <= 5
    assert n + smaller(3, 5 - n) <= 5
    assert max(admitted(space, 12)) == (5,)


def test_implied_limits_are_dropped():
    space, (n, m) = traced(2, 3)
    before = len(guard_function(space)([2, 3]))
    assert all(n * m * width <= 2**20 for width in range(1, 50))
    assert len(guard_function(space)([2, 3])) == before + 1


def test_a_total_is_eliminated_in_favour_of_its_parts():
    _, (total, new, past) = traced(5, 2, 3)
    assert past + new == total
    assert certainly_at_most(0, past)
    assert certainly_at_most(new, total)


def test_a_branch_forgets_the_guards_of_another():
    space, (n,) = traced(3)
    resumed = space.checkpoint()
    with resumed():
        assert int(n) == simplified(n) == 3
    with resumed():
        assert is_symbolic([simplified(n)])
        assert len(admitted(space)) == 6


@pytest.mark.parametrize(
    ("formula", "examples"),
    [
        (operator.mul, (1, 1)),
        (operator.add, (0, 1)),
        (lambda a, b: 3 * a - 2 * b, (1, 1)),
        (lambda a, b: a * a - 2 * b * b, (3, 2)),
    ],
)
def test_an_extent_that_is_stretched_is_read_at_zero(formula, examples):
    _, dims = traced(*examples)
    extent = formula(*dims)
    assert broadcast_shape([extent], [7]) == (7,)
    assert broadcast_position([extent], [Axis(7)]) == [0]


@pytest.mark.parametrize(
    ("examples", "served"), [((3, 1), lambda a, b: b == 1), ((1, 1), operator.eq)]
)
def test_broadcasting_serves_every_call_that_is_read_alike(examples, served):
    space, (a, b) = traced(*examples)
    broadcast_shape([a], [b])
    assert admitted(space) == [c for c in itertools.product(range(6), repeat=2) if served(*c)]


@pytest.mark.parametrize("formula", [operator.mul, lambda a, b: a * b + a * a])
def test_an_empty_extent_that_a_kernel_needs_is_fixed(formula):
    space, dims = traced(0, 3)
    space.require_positive([as_index(extent := formula(*dims))], given=[])
    assert certainly_equal(extent, 0)
    assert admitted(space) == [(0, n) for n in range(6)]


ENDS = [None, -(2**63), -4, -2, -1, 0, 1, 2, 5, 2**63 - 1]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_spans_take_what_pythons_slices_do(step):
    for start, stop, example in itertools.product(ENDS, ENDS, [0, 1, 7]):
        taken = slice(start, stop, step)
        space, (n,) = traced(example)
        span = Span.of(taken, n)
        assert span.lies_within(n)
        for call in admitted(space, 9):
            assert Span(*shape_function(span)(call)).indices == range(*call)[taken]
        assert Span.of(taken, example).indices == range(example)[taken]


@pytest.mark.parametrize("taken", [np.s_[1:], np.s_[:4], np.s_[-3:], np.s_[2:-1:2], np.s_[::-1]])
@pytest.mark.parametrize("example", [0, 1, 7])
def test_a_slice_with_constant_ends_serves_every_length(taken, example):
    space, (n,) = traced(example)
    assert Span.of(taken, n).lies_within(n)
    assert len(admitted(space, 9)) == 9


@pytest.mark.parametrize("seed", range(4))
def test_reshaping_by_run_time_extents_keeps_each_offset(seed):
    rng = random.Random(seed)
    for _ in range(40):
        a, b = (Dimension((1, 100), 8) for _ in range(2))
        factors = [rng.choice([a, b, a + 1, a + b, 2, 3]) for _ in range(4)]

        def regrouped(factors=factors):
            order, cut = rng.sample(factors, 4), sorted(rng.sample(range(1, 4), 2))
            return [math.prod(order[i:j]) for i, j in itertools.pairwise([0, *cut, 4])]

        before, after = regrouped(), regrouped()
        axes = list(map(Axis, after))
        position = unravel(ravel(axes, after), before)
        transposed = ravel(position[::-1], before[::-1])
        for _ in range(10):
            values = {a: rng.randint(1, 5), b: rng.randint(1, 5)}
            old, new = ([resolve(n, values) for n in shape] for shape in (before, after))
            at = [rng.choice([0, n - 1, rng.randrange(n)]) for n in new]
            values.update(zip(axes, at, strict=True))
            expected = np.unravel_index(np.ravel_multi_index(at, new), old)
            assert tuple(resolve(index, values) for index in position) == expected
            assert resolve(transposed, values) == np.ravel_multi_index(expected[::-1], old[::-1])
