"""Graphs that are split between `opencl` and `cpu`."""

import itertools

import numpy as np
import pytest
from operator_checks import assert_close, sample

import foveal as fv
from foveal import nn
from foveal.backends.protocol import Refused
from foveal.backends.registry import open_backend

X, WEIGHTS = sample((64, 64)), sample((64, 64)) / 8


@pytest.fixture(autouse=True)
def _device_without_tanh(opencl, monkeypatch):
    kind = type(open_backend(opencl, 1))
    plan = kind.plan

    def plan_but_tanh(self, group):
        return Refused("no tanh") if "tanh" in group.operators else plan(self, group)

    monkeypatch.setattr(kind, "plan", plan_but_tanh)


def runs(plan):
    return [backend for backend, _ in itertools.groupby(each.backend for each in plan.kernels)]


def test_parallel_branches_cross_together():
    def branches(x):
        return [nn.matmul(nn.tanh(nn.matmul(x, WEIGHTS * k)), WEIGHTS) for k in (1, 2, 3)]

    function = fv.jit(branches, backends="opencl")
    assert runs(function.explain(X)) == ["opencl", "cpu", "opencl"]
    for k, result in enumerate(function(X), 1):
        assert_close(result, np.tanh(X @ (WEIGHTS * k)) @ WEIGHTS)


def test_the_first_run_is_on_the_back_end_that_saves_a_crossing():
    def sides(x):
        return nn.matmul(x, WEIGHTS), nn.matmul(nn.tanh(x), WEIGHTS)

    assert runs(fv.jit(sides, backends="opencl").explain(X)) == ["cpu", "opencl"]


def with_an_island(x):
    return nn.tanh(nn.sigmoid(nn.tanh(nn.matmul(x, WEIGHTS))))


def test_a_tiny_island_stays_on_the_host_and_the_plan_says_why():
    function = fv.jit(with_an_island, backends="opencl")
    plan = function.explain(X)
    assert runs(plan) == ["opencl", "cpu"]
    assert "sigmoid on opencl: it has too little work to repay the copies" in str(plan)
    assert_close(function(X), np.tanh(1 / (1 + np.exp(-np.tanh(X @ WEIGHTS)))))


def test_without_fallback_an_island_goes_where_it_was_sent():
    plan = fv.jit(with_an_island, backends="opencl, cpu", fallback=False).explain(X)
    assert runs(plan) == ["opencl", "cpu", "opencl", "cpu"]


def test_a_tiny_graph_that_the_device_takes_whole_is_no_island():
    assert runs(fv.jit(lambda x: nn.sigmoid(x), backends="opencl").explain(X[:1])) == ["opencl"]
