"""Rewrites that help every back end. Each pass takes a graph and returns another.

`_PASSES` lists them in the order in which they run, once each. Most are a rule for
`Graph.rewritten`; `softmax.py` is a short example. `reshapes.py` is an analysis that two share.
"""

from foveal.graph.graph import Graph
from foveal.graph.passes.batch_norm import fold_batch_norm
from foveal.graph.passes.constants import fold_constants
from foveal.graph.passes.epilogues import hoist_epilogues
from foveal.graph.passes.group_norm import join_group_norm
from foveal.graph.passes.images import join_chains
from foveal.graph.passes.layout import sink_transposes
from foveal.graph.passes.lookup_tables import merge_lookup_tables
from foveal.graph.passes.masks import recompute_masks
from foveal.graph.passes.precision import store_in_half
from foveal.graph.passes.quantization import compute_on_codes, merge_reinterpretations
from foveal.graph.passes.simplification import share_subexpressions, simplify_moves
from foveal.graph.passes.softmax import join_log_softmax
from foveal.graph.passes.updates import narrow_updates

_PASSES = (
    join_log_softmax,
    join_group_norm,
    narrow_updates,
    compute_on_codes,
    merge_lookup_tables,
    sink_transposes,
    merge_reinterpretations,
    fold_batch_norm,
    hoist_epilogues,
    simplify_moves,
    fold_constants,
    share_subexpressions,
    join_chains,
    recompute_masks,
)


def optimise(graph: Graph, precision: str = "float32") -> Graph:
    """The graph after every pass."""
    for rewrite in _PASSES:
        graph = rewrite(graph)
    return store_in_half(graph) if precision == "float16" else graph
