"""Proves from a kernel's index ranges that it stays inside its tensors, whatever they hold."""

from foveal.ir.expr import Load
from foveal.ir.index import known
from foveal.ir.stmt import Store, expressions, statements
from foveal.ir.traverse import find


def accesses(kernel):
    """Each tensor, offset and width in elements that the kernel reads or writes."""
    for load in find(Load, *expressions(kernel.body)):
        yield load.tensor, load.args[0], load.dtype.size // load.tensor.dtype.size
    for store in statements(kernel.body):
        if isinstance(store, Store):
            yield store.tensor, store.offset, 1


def assert_within_tensor(tensor, offset, width):
    assert offset.bounds[0] >= 0 and offset.bounds[1] + width <= known(tensor.size), offset
