"""ONNX's own node tests. A case passes or is refused; none may give a wrong answer."""

from benchmarks.conformance import Outcome, is_plain_numeric, judge, node_cases

LEAST_COMPILED_SHARE = 0.95
"""A little under what passes today, so that an operator cannot slip away unnoticed."""


def test_each_case_passes_or_is_refused():
    cases = node_cases()
    verdicts = {case.name: judge(case, "cpu") for case in cases}
    assert {name: v.detail for name, v in verdicts.items() if v.outcome is Outcome.FAILED} == {}
    plain = [verdicts[case.name].outcome for case in cases if is_plain_numeric(case)]
    compiled = plain.count(Outcome.COMPILED) + plain.count(Outcome.NO_KERNEL)
    assert compiled / len(plain) >= LEAST_COMPILED_SHARE
