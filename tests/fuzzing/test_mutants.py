"""A short, seeded part of what `python -m fuzzing` does at length."""

from collections import Counter

import pytest
from fuzzing.trials import RAN, RAN_KERNELS, outcome_of


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("backend", "is_blind", "count", "furthest"),
    [
        ("reference", True, 400, RAN),
        ("reference", False, 200, RAN),
        ("cpu", False, 40, RAN_KERNELS),
    ],
)
def test_a_mutant_gives_a_result_or_a_foveal_error(backend, is_blind, count, furthest):
    outcomes = Counter(outcome_of(n, backend, is_blind=is_blind) for n in range(count))
    assert min(outcomes[furthest], outcomes["ModelError"]) > count // 20
