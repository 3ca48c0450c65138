"""The arena planner."""

import itertools
import random

import pytest

from foveal.core.symbols import Symbol
from foveal.graph.memory import Arena, plan_arena
from foveal.ir.index import as_extent, as_index
from foveal.ir.shapes import ShapeSpace, larger
from foveal.ir.shapes.functions import shape_function


@pytest.mark.parametrize("seed", range(50))
def test_buffers_that_are_alive_together_never_overlap(seed):
    choose = random.Random(seed)
    alignment = choose.choice([1, 64, 128])
    sizes = {buffer: choose.choice([0, 1, 64, choose.randint(1, 5000)]) for buffer in range(25)}
    steps = [[buffer, *choose.sample(range(buffer), min(buffer, seed % 3))] for buffer in sizes]
    assert_apart(sizes, steps, plan_arena(sizes, steps, alignment), alignment)


@pytest.mark.parametrize("seed", range(10))
def test_symbolic_buffers_stay_apart_at_sizes_unlike_their_hints(seed):
    choose = random.Random(seed)
    n, m = ShapeSpace().add([3, 0], [Symbol(0, 3), Symbol(1, seed % 2 * 40)])
    formulas = [0, 100, 4 * n, 70 * m, n * m, n * n + m, 9 * larger(n - 5, 0), 64 * (m // 7)]
    sizes = {buffer: as_extent(as_index(choose.choice(formulas))) for buffer in range(25)}
    steps = [[buffer, *choose.sample(range(buffer), min(buffer, 2))] for buffer in sizes]
    arena = plan_arena(sizes, steps, 64)
    function = shape_function([arena.size, *sizes.values(), *map(arena.offsets.get, sizes)])
    for dimensions in itertools.product([0, 1, 6, 500], repeat=2):
        total, *numbers = function(dimensions)
        plain = Arena(total, dict(enumerate(numbers[25:])))
        assert_apart(dict(enumerate(numbers[:25])), steps, plain, 64)


def assert_apart(sizes, steps, arena, alignment):
    def life(buffer):
        return range(buffer, 1 + max(n for n, step in enumerate(steps) if buffer in step))

    def place(buffer):
        return range(arena.offsets[buffer], arena.offsets[buffer] + sizes[buffer])

    def overlap(a, b):
        return max(a.start, b.start) < min(a.stop, b.stop)

    assert all(place(b).start % alignment == 0 and place(b).stop <= arena.size for b in sizes)
    for a, b in itertools.combinations(sizes, 2):
        assert not (overlap(life(a), life(b)) and overlap(place(a), place(b)))


def test_a_chain_needs_room_for_two_buffers():
    steps = list(itertools.pairwise(range(20)))
    assert plan_arena(dict.fromkeys(range(20), 100), steps, 64).size == 256


def test_no_buffers_need_no_room():
    assert plan_arena({}, [["an input"]], 64).size == 0


def test_many_long_lives_are_packed_without_gaps():
    steps = [[buffer] for buffer in (*range(3000), *reversed(range(3000)))]
    assert plan_arena(dict.fromkeys(range(3000), 64), steps, 64).size == 3000 * 64
