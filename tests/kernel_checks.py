"""Proves from a kernel's index ranges that it stays inside its tensors, whatever they hold."""

from dataclasses import replace

from foveal.backends.cpu.codegen import THREADS, WORKER
from foveal.ir.expr import Load
from foveal.ir.index import as_index, known
from foveal.ir.stmt import For, If, Store, While, expressions, statements
from foveal.ir.traverse import find, substitute


def without_fast_paths(block):
    """A fast path tests its addresses as it runs, so their ranges prove nothing."""

    def pruned(statement):
        if isinstance(statement, If):
            body = () if statement.is_fast_path else without_fast_paths(statement.body)
            return replace(statement, body=body, otherwise=without_fast_paths(statement.otherwise))
        if isinstance(statement, For | While):
            return replace(statement, body=without_fast_paths(statement.body))
        return statement

    return tuple(map(pruned, block))


def accesses(block):
    """Each tensor, offset and width in elements that the statements read or write."""
    for load in find(Load, *expressions(block)):
        yield load.tensor, load.args[0], load.dtype.size // load.tensor.dtype.size
    for store in statements(block):
        if isinstance(store, Store):
            yield store.tensor, store.offset, 1


def assert_within_tensor(tensor, offset, width):
    """Memory that each thread has to itself is taken as that of the only one."""
    offset, size = (substitute(e, {WORKER: 0, THREADS: 1}) for e in (offset, as_index(tensor.size)))
    assert offset.bounds[0] >= 0 and offset.bounds[1] + width <= known(size), offset
