"""Fuzzes the readers of saved programs and of the cache, through load and run.

For a long run, set FOVEAL_TEST_MUTANTS to how many each is to get.
"""

import os
import random
import struct
import warnings
from collections import Counter

import numpy as np
from cache.starts import MODEL, X, assert_right, new_start, replace_contents

import foveal as fv

MUTANTS = int(os.environ.get("FOVEAL_TEST_MUTANTS", 60))


def mutant_of(content, chance, others):
    """Offsets and lengths lie near the ends, so those get half of the changes."""
    damaged = bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 2, 8])):
        size = len(damaged) or 1
        place = chance.choice([chance.randrange(size), chance.randrange(-48, 48) % size])
        match chance.randrange(7):
            case 0:
                del damaged[place:]
            case 1:
                del damaged[place : place + chance.randint(1, 9)]
            case 2:
                damaged[place:place] = chance.randbytes(chance.randint(1, 9))
            case 3:
                damaged[place:] = chance.choice(others)[chance.choice([0, place]) :]
            case 4 if damaged:
                damaged[place] ^= 1 << chance.randrange(8)
            case 5:
                damaged = bytearray(chance.choice([*others, bytes(size)]))
            case _:
                word = chance.choice([0, 1, 4, size - place, size, 2**31 - 1, 2**31, 2**32 - 4])
                damaged[place - place % 4 : place - place % 4 + 4] = struct.pack("<I", word)
    return bytes(damaged)


def test_any_file_of_programs_gives_the_right_result(tmp_path, entry_folder):
    file, outcomes = tmp_path / "programs.bin", Counter()
    fv.jit(fv.nn.softmax).save_programs(file, X)
    other = file.read_bytes()
    (first := fv.load(MODEL)).save_programs(file)
    whole, expected = file.read_bytes(), first(X)
    assert_right(expected)
    for number in range(MUTANTS):
        file.write_bytes(mutant_of(whole, random.Random(number), [other]))
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert np.array_equal(fv.load(MODEL, programs=file)(X), expected), number
        outcomes[len(caught)] += 1
    print(f"Files of programs, by the warnings that they gave: {outcomes}")
    assert set(outcomes) <= {0, 1} and outcomes[1] > MUTANTS / 2


def test_any_entry_gives_the_right_result(entry_folder):
    with new_start():
        expected = fv.load(MODEL)(X)
    assert_right(expected)
    whole, outcomes = (
        {path: path.read_bytes() for path in sorted(entry_folder.iterdir())},
        Counter(),
    )
    for number in range(MUTANTS):
        chance = random.Random(number)
        paths = chance.sample(list(whole), chance.choice([1, 1, 1, 2]))
        for path in paths:
            replace_contents(path, mutant_of(whole[path], chance, list(whole.values())))
        with new_start() as done:
            assert np.array_equal(fv.load(MODEL)(X), expected), number
        outcomes[" and ".join(sorted(done))] += 1
        for path in paths:
            replace_contents(path, whole[path])
    print(f"Entries, by what had to be done again: {outcomes}")
    assert outcomes[""] < MUTANTS
