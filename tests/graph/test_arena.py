"""The arena planner."""

import itertools
import random

import pytest

from foveal.graph.memory import plan_arena


@pytest.mark.parametrize("seed", range(50))
def test_blocks_that_are_alive_together_never_overlap(seed):
    choose = random.Random(seed)
    alignment = choose.choice([1, 64, 128])
    sizes = {block: choose.choice([0, 1, 64, choose.randint(1, 5000)]) for block in range(25)}
    steps = [[block, *choose.sample(range(block), min(block, seed % 3))] for block in sizes]
    arena = plan_arena(sizes, steps, alignment)

    def life(block):
        return range(block, 1 + max(n for n, step in enumerate(steps) if block in step))

    def place(block):
        return range(arena.offsets[block], arena.offsets[block] + sizes[block])

    def overlap(a, b):
        return max(a.start, b.start) < min(a.stop, b.stop)

    assert all(place(b).start % alignment == 0 and place(b).stop <= arena.size for b in sizes)
    for a, b in itertools.combinations(sizes, 2):
        assert not (overlap(life(a), life(b)) and overlap(place(a), place(b)))


def test_a_chain_needs_room_for_two_blocks():
    steps = list(itertools.pairwise(range(20)))
    assert plan_arena(dict.fromkeys(range(20), 100), steps, 64).size == 256


def test_no_blocks_need_no_room():
    assert plan_arena({}, [["an input"]], 64).size == 0


def test_many_long_lives_are_packed_without_gaps():
    steps = [[block] for block in (*range(3000), *reversed(range(3000)))]
    assert plan_arena(dict.fromkeys(range(3000), 64), steps, 64).size == 3000 * 64
