"""Ctrl-C is never lost, and leaves nothing half done."""

import _thread
import ast
import contextvars
import gc
import graphlib
import itertools
import random
import re
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from formats.test_onnx_control import parsed
from reliability.interruptions import interrupted, on_another_thread, places_in

import foveal as fv
from foveal.core.interrupts import off_main_thread, setting
from foveal.core.weak import Keeper, WeakKeys, WeakValues
from foveal.runtime.options import current_options

PACKAGE = Path(fv.__file__).parent
X = np.arange(24, dtype=np.float32).reshape(3, 8)
factors = itertools.count(1001)
"""Each gives kernels that have not been compiled before."""


def new_function():
    factor = next(factors)
    function = fv.jit(lambda x: x * factor + 1)

    def check():
        with fv.options(threads=2):
            np.testing.assert_array_equal(function(X), X * factor + 1)

    return check


def new_model():
    factor, loaded = next(factors), []
    body = f"c = Constant<value_float = {factor}.0>()  y = Mul(x, c)"
    content = parsed(f"g (float[N, 8] x) => (float[N, 8] y) {{ {body} }}")

    def check():
        loaded[:] = loaded or [fv.load(content)]
        for rows in 2, 3, 1:
            np.testing.assert_array_equal(loaded[0](X[:rows]), X[:rows] * factor)

    return check


class Layer:
    def __init__(self):
        self.weights = np.full((4, 3, 3, 3), next(factors), np.float32)

    @fv.jit
    def apply(self, x):
        return fv.nn.softmax(fv.nn.conv2d(x, self.weights))


def is_finaliser_or_llvm(code):
    file = Path(code.co_filename)
    return code.co_name == "__del__" or "weakref" in file.name or "llvmlite" in file.parts


def test_main_thread_runs_no_finaliser_and_no_llvm(backend):
    def compile_and_drop():
        layer = Layer()
        for _ in range(3):
            layer.apply(np.ones((1, 8, 8, 3), np.float32))
        fv.cv.sobel(np.ones((9, 9), np.uint8))
        new_model()()
        del layer
        gc.collect()

    compile_and_drop()
    assert not {code for code, _ in places_in(compile_and_drop) if is_finaliser_or_llvm(code)}


def test_weak_references_get_callbacks_only_from_the_module_that_makes_them_safe():
    """`Findings`, in `core/arrays.py`, gives them a built-in of its own."""
    unsafe = re.compile(r"weakref\.(Weak|finalize|ref\([^()]*,)|def __del__")
    found = {file.name for file in PACKAGE.rglob("*.py") if unsafe.search(file.read_text("utf-8"))}
    assert found <= {"arrays.py"}


def guards_state(code):
    names = ("interrupts", "weak", "forks", "compiler_process", "native", "entries", "options")
    return Path(code.co_filename).stem in (*names, "contextlib", "threading")


@pytest.mark.parametrize("new", [new_function, new_model])
def test_interrupt_is_raised_and_later_calls_are_right(new, tmp_path, monkeypatch):
    """At each place in the code that guards shared state, and at a sample of the others."""
    monkeypatch.delenv("FOVEAL_CACHE_LIMIT")
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(tmp_path))
    new()()
    places = places_in(new())
    chosen = [p for p in places if guards_state(p[0])] + random.Random(0).sample(places, 20)
    reached = 0
    for place in chosen:
        with interrupted(check := new(), place) as was_reached:
            reached += was_reached
            on_another_thread(check)
            check()
    assert reached > 0.8 * len(chosen)


def modules_imported_by(statements):
    """At import, and so not within functions or under `TYPE_CHECKING`."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (each.name for each in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield statement.module
            yield from (f"{statement.module}.{each.name}" for each in statement.names)


def test_no_modules_import_each_other():
    """Interrupted, a cycle leaves one module with classes that the other then defines again."""
    imports = {}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        imported = modules_imported_by(ast.parse(file.read_bytes()).body)
        imports[name] = {each for each in imported if not f"{name}.".startswith(f"{each}.")}
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(imports)


def test_interrupt_waits_for_a_function_off_the_main_thread():
    steps = []

    @off_main_thread
    def work():
        _thread.interrupt_main()
        steps.append(threading.get_ident())

    with pytest.raises(KeyboardInterrupt):
        work()
    assert len(steps) == 1 and steps[0] != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        off_main_thread(divmod)(1, 0)


def test_setting_is_undone_by_a_with_and_by_a_stack():
    variable = contextvars.ContextVar("variable", default=0)
    with pytest.raises(KeyError), ExitStack() as stack:
        stack.enter_context(setting(variable, 1))
        with setting(variable, 2):
            assert variable.get() == 2
        assert variable.get() == 1
        raise KeyError
    assert variable.get() == 0


def test_options_decorate_any_number_of_calls_and_serve_one_with():
    options = fv.options(threads=7)
    threads = options(lambda: current_options().threads)
    assert threads() == threads() == 7
    with options:
        assert current_options().threads == 7
    with pytest.raises(RuntimeError, match="one `with`"), options:
        pass
    assert current_options().threads != 7


class Thing:
    pass


def test_weak_tables_hold_entries_only_while_others_do():
    values, keys, thing = WeakValues(), WeakKeys(), Thing()
    assert values.setdefault("a", thing) is values.setdefault("a", Thing()) is thing
    values.setdefault("b", keys.setdefault(thing, Thing()))
    assert values.values() == [thing, keys.get(thing)]
    del thing
    assert values.get("a") is None and not values._entries and not keys._entries


def test_kept_resource_is_freed_by_a_later_keep():
    keeper, owner, other, alive = Keeper(), Thing(), Thing(), WeakValues()
    keeper.keep(alive.setdefault("resource", Thing()), owner)
    del owner
    assert alive.values()
    keeper.keep(None, other)
    assert not alive.values()
