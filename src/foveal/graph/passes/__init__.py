"""Rewrites that help every back end. Each takes a graph and returns another."""

from foveal.graph.graph import Graph
from foveal.graph.images import generalise_rearrangements
from foveal.graph.passes.batch_norm import fold_batch_norm
from foveal.graph.passes.constants import fold_constants
from foveal.graph.passes.layout import sink_transposes


def optimise(graph: Graph) -> Graph:
    for rewrite in (sink_transposes, fold_batch_norm, fold_constants, generalise_rearrangements):
        graph = rewrite(graph)
    return graph
