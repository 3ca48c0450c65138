"""Updates take over their original's memory where they may, and give the same results anyhow."""

import ctypes
import pickle
import threading
from functools import partial

import numpy as np
import pytest
from formats import test_tflite_variables as variables
from formats.onnx_builder import Builder
from formats.onnx_models import onnx_runtime
from formats.test_onnx_transformers import pair
from formats.test_open_sequences import opened
from formats.tflite_models import Sketch, assert_follows_litert
from operator_checks import on, sample

import foveal as fv
from foveal.backends.cpu.runner.abi import StepField
from foveal.backends.cpu.runner.step_tables import rows_of
from foveal.backends.cpu.runner.steps import Steps
from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import INT32
from foveal.formats import idioms
from foveal.graph.build import apply
from foveal.graph.graph import constant
from foveal.graph.trace.network import Layer, Network, Variable
from foveal.graph.trace.traced import Traced
from foveal.interop import litert
from foveal.interop import onnxruntime as drop_in
from foveal.ops.nn import scattering
from foveal.runtime.api.direct import Direct
from foveal.runtime.execute import state
from foveal.runtime.options import current_options

compiled = on("cpu", "opencl")
update_slice = Direct(scattering.update_slice)

X, ROWS, NEW = sample((1031, 64)), np.int32([[7], [900], [7]]), sample((3, 64), seed=1)
LARGE = X.size // 8
"""The elements that a kernel must store for it to count as a copy."""

_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


@pytest.fixture
def copies(backend, monkeypatch):
    """The numbers of the steps that ran, of all those that store a `LARGE` tensor elementwise."""
    ran, spies = [], []

    def spying_on(number, kernel):
        spies.append(_Kernel(lambda *arguments: (ran.append(number), kernel(*arguments))[1]))
        return ctypes.cast(spies[-1], ctypes.c_void_p).value

    def with_spies(steps, *arguments, init=Steps.__init__):
        init(steps, *arguments)
        for number, row in enumerate(rows_of(steps._table)):
            if row[StepField.COST] >= LARGE // 16:
                row[StepField.FUNCTION] = spying_on(number, _Kernel(int(row[StepField.FUNCTION])))

    monkeypatch.setattr(Steps, "__init__", with_spies)
    if backend == "opencl":
        from foveal.backends.opencl.driver.launch_table import LaunchTable

        def noted(table, *arguments, choose=LaunchTable._launches_for):
            numbers, extents = (launches := choose(table, *arguments)).slices
            ran.extend(numbers[extents[:, 1] >= LARGE // 4].tolist())
            return launches

        monkeypatch.setattr(LaunchTable, "_launches_for", noted)

    def count(call):
        ran.clear()
        call()
        return len(set(ran))

    with fv.options(threads=1):
        yield count


def as_model(function, inputs=1, outputs=1):
    """A function of arrays like `X`, which takes `out=` as a model does."""
    names, results = "ab"[:inputs], "yz"[:outputs]

    def build(*values):
        made = function(*map(Traced, values))
        return [each.value for each in (made if outputs > 1 else [made])]

    specs = {name: fv.TensorSpec(name, X.shape, X.dtype) for name in names + results}
    layers = [Layer("update", tuple(names), tuple(results), build)]
    network = Network({n: specs[n] for n in names}, [(n, specs[n]) for n in results], layers)
    model = fv.Model(network, current_options())

    def run(*arrays, out=()):
        feed, targets = dict(zip(names, arrays, strict=True)), dict(zip(results, out, strict=False))
        return list(model.run(feed, out=targets).values())

    return run


def scattered(x, rows=ROWS, new=NEW):
    result = x.copy()
    result[rows[:, 0]] = new
    return result


def overlaid(x, new, start):
    result = x.copy()
    result[start : start + len(new)] = new
    return result


def added(x):
    np.add.at(result := x.copy(), ROWS[:, 0], NEW)
    return result


def doubled_rows(x):
    return update_slice(x, x[4:7] * 2, np.int32([5, 0]))


UPDATES = {
    "scatter": (lambda x: fv.nn.scatter_nd(x, ROWS, NEW), scattered),
    "sum": (lambda x: fv.nn.scatter_nd(x, ROWS, NEW, combine="add"), added),
    "slice of itself": (doubled_rows, lambda x: overlaid(x, x[4:7] * 2, 5)),
    "chain": (
        lambda x: fv.nn.scatter_nd(update_slice(x, NEW, np.int32([6, 0])), ROWS, NEW),
        lambda x: scattered(overlaid(x, NEW, 6)),
    ),
}


@compiled
@pytest.mark.parametrize("name", UPDATES)
def test_only_an_input_that_is_also_out_is_changed(backend, copies, name):
    update, expected = as_model(UPDATES[name][0]), UPDATES[name][1]
    x = fv.to_device(X, backend)
    assert copies(lambda: np.testing.assert_array_equal(update(x)[0], expected(X))) == 1
    np.testing.assert_array_equal(x, wanted := X)
    for _ in range(2):
        assert copies(lambda: update(x, out=[x])) == 0
        np.testing.assert_array_equal(x, wanted := expected(wanted))
    other = fv.to_device(X, backend)
    assert copies(lambda: update(x, out=[other])) == 1
    np.testing.assert_array_equal(other, expected(wanted))
    np.testing.assert_array_equal(x, wanted)


@compiled
def test_a_direct_call_updates_its_own_argument(backend, copies):
    x = fv.to_device(X, backend)
    for start in range(4):  # Later calls come from the inline cache.
        assert copies(partial(update_slice, x, NEW, np.int32([start, 0]), out=x)) == 0
    np.testing.assert_array_equal(x, overlaid(X, NEW[[0, 0, 0, 0, 1, 2]], 0))


@compiled
def test_an_intermediate_is_updated_where_it_was_computed(backend, copies):
    @fv.jit
    def update(x):
        y = x * 2
        return fv.nn.scatter_nd(y, ROWS, NEW), y[7] + 1

    x = fv.to_device(X, backend)
    assert copies(lambda: update(x)) == 1
    np.testing.assert_array_equal(update(x)[0], scattered(X * 2))
    np.testing.assert_array_equal(update(x)[1], X[7] * 2 + 1)


@compiled
@pytest.mark.parametrize(
    ("read", "count"),
    [(lambda old, new: old[7] + 1, 0), (lambda old, new: old[7] - new[900], 1)],
    ids=["before", "after"],
)
def test_readers_of_the_original_see_it_unchanged(backend, copies, read, count):
    update = as_model(lambda x: (new := fv.nn.scatter_nd(x, ROWS, NEW), read(x, new)), 1, 2)
    x, row = fv.to_device(X, backend), fv.to_device(X[0], backend)
    assert copies(lambda: update(x, out=(x, row))) == count
    np.testing.assert_array_equal(x, scattered(X))
    np.testing.assert_array_equal(row, read(X, scattered(X)))


@compiled
def test_an_original_that_is_returned_or_passed_twice_is_kept(backend):
    x, old = fv.to_device(X, backend), fv.to_device(-X, backend)
    as_model(lambda x: (fv.nn.scatter_nd(x, ROWS, NEW), x), 1, 2)(x, out=(x, old))
    np.testing.assert_array_equal(old, X)
    row = fv.to_device(X[0], backend)
    both = as_model(lambda a, b: (new := fv.nn.scatter_nd(a, ROWS, NEW), b[7] - new[900]), 2, 2)
    both(old, old, out=(old, row))
    np.testing.assert_array_equal(row, X[7] - NEW[1])


def test_an_overlap_that_is_not_the_same_array_goes_through_a_copy():
    memory = np.concatenate([X, X[:1]])
    fv.nn.scatter_nd(memory[:-1], ROWS, NEW, out=memory[1:])
    np.testing.assert_array_equal(memory[1:], scattered(X))


@on("reference", "cpu")
def test_slices_of_any_shape_are_moved_to_fit(backend):
    random = np.random.default_rng(0)
    for _ in range(20):
        x = sample(shape := random.integers(2, 40, 3))
        new, starts = -sample(random.integers(1, shape + 1)), random.integers(-5, 45, 3)
        corner = np.clip(starts, 0, shape - new.shape)
        expected = x.copy()
        expected[tuple(map(slice, corner, corner + new.shape))] = new
        np.testing.assert_array_equal(update_slice(x, new, starts), expected)
        np.testing.assert_array_equal(update_slice(x, new, starts, out=x), expected)


def tally():
    """A model that adds one to some rows of a table, and counts its calls."""

    def step(rows, table, calls):
        table = apply(scattering.scatter_nd, table, rows, np.ones((2, 64), "f"), combine="add")
        calls = Traced(calls) + 1
        return table, calls.value, (Traced(table)[:4, 0] + calls * 100).value

    layer = Layer("tally", ("rows", "table", "calls"), ("next table", "next calls", "y"), step)
    held = {
        "table": Variable(constant(np.zeros_like(X)), "next table"),
        "calls": Variable(constant(np.zeros(1, "f")), "next calls"),
    }
    rows, y = fv.TensorSpec("rows", (2, 1), np.dtype("i4")), fv.TensorSpec("y", (4,), X.dtype)
    network = Network({"rows": rows}, [("y", y)], [layer], {}, held)
    return fv.Model(network, current_options().updated(fallback=False))


FIRST_TWO = np.int32([[0], [1]])


def after(calls):
    return [101 * calls, 101 * calls, 100 * calls, 100 * calls]


@compiled
@pytest.mark.parametrize("is_fed_on_device", [False, True])
def test_state_stays_where_it_is_updated(backend, copies, is_fed_on_device):
    model = tally()
    rows = fv.to_device(FIRST_TWO, backend) if is_fed_on_device else FIRST_TWO
    for _ in range(2):
        assert [copies(lambda: model(rows)) for _ in range(3)] == [1, 0, 0]
        assert np.asarray(model(FIRST_TWO)).tolist() == after(4)
        assert {type(each) for each in model._state.arrays} == {
            DeviceArray if backend == "opencl" else np.ndarray
        }
        model.reset_state()


@pytest.mark.parametrize("is_fed_on_device", [False, True])
def test_an_index_out_of_range_leaves_the_state_as_it_was(backend, is_fed_on_device):
    model, stray = tally(), np.int32([[0], [5000]])
    model(FIRST_TWO)
    with pytest.raises(fv.InputError, match="5000"):
        model(fv.to_device(stray, backend) if is_fed_on_device else stray)
    assert model(FIRST_TWO).tolist() == after(2)


def test_ctrl_c_after_an_update_in_place_leaves_the_state_whole(monkeypatch):
    model, results_of = tally(), state._results_of
    model(FIRST_TWO)

    def interrupted(*arguments):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        ctypes.pythonapi.PyErr_SetInterrupt()
        return results_of(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(state, "_results_of", interrupted)
        model(FIRST_TWO)
    assert model(FIRST_TWO).tolist() == after(3)


@compiled
def test_threads_take_turns_at_the_state(backend):
    model, seen = tally(), []

    def work():
        seen.extend([model(FIRST_TWO).tolist() for _ in range(20)])

    threads = [threading.Thread(target=work) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert sorted(seen) == [after(calls) for calls in range(1, 61)]


@compiled
def test_a_resource_variable_is_updated_in_place(backend, copies):
    sketch = variables.initialised(cache=X)
    cache = variables.handle(sketch, "cache")
    operands = [variables.read(sketch, cache, X), sketch.input(NEW), sketch.constant([2, 0])]
    operands[0] = sketch.operator("DYNAMIC_UPDATE_SLICE", operands)
    operands[2] = sketch.constant([3, 0])
    updated = sketch.operator("DYNAMIC_UPDATE_SLICE", operands)
    variables.effect(sketch, "ASSIGN_VARIABLE", [cache, updated])
    sketch.operator("SLICE", [updated, sketch.constant([0, 0]), sketch.constant([8, 64])])
    assert_follows_litert(sketch.content(), [NEW, -NEW, NEW * 2], 0)
    model = fv.load(sketch.content())
    assert [copies(lambda: model(NEW)) for _ in range(3)] == [1, 0, 0]
    twin = pickle.loads(pickle.dumps(model))
    model(-NEW)
    np.testing.assert_array_equal(twin.shared_state.popitem()[1][3:6], NEW)


@compiled
def test_state_lasts_across_a_graph_break(backend):
    def step(count, table):
        rows = idioms.counting(idioms.size("count", count), INT32)
        ones = idioms.filled((*rows.shape, 64), 1, table.dtype)
        new = apply(scattering.update_slice, table, (Traced(table)[:1] + ones).value, [1, 0])
        return new, (Traced(new)[:4, 0] + Traced(table)[1, 0]).value

    count, y = fv.TensorSpec("count", (), np.dtype("i4")), fv.TensorSpec("y", (4,), X.dtype)
    layer = Layer("step", ("count", "table"), ("next", "y"), step)
    held = {"table": Variable(constant(np.zeros_like(X)), "next")}
    network = Network({"count": count}, [("y", y)], [layer], {}, held)
    model = fv.Model(network, current_options().updated(fallback=False))
    assert model(np.int32(2)).tolist() == [0, 1, 1, 0]
    assert model(np.int32(3)).tolist() == [1, 2, 2, 2]


@compiled
def test_a_float16_cache_is_updated_as_it_is_stored(backend, copies):
    g, half = Builder(), X.astype("f2")
    new = g("Neg", g.input(NEW.astype("f2")))
    content, (expected,) = g.finish(y := g("ScatterND", g.input(half), ROWS.astype("i8"), new))
    model, cache = fv.load(content), fv.to_device(half, backend)
    feed = {"x0": g.inputs[0], "x1": cache}
    assert [copies(lambda out=out: model.run(feed, out=out)) for out in ({}, {y: cache})] == [1, 0]
    np.testing.assert_array_equal(cache, expected)


def test_a_models_out_is_checked():
    g = Builder()
    content, (expected,) = g.finish(y := g("ScatterND", g.input(X), ROWS.astype("i8"), NEW))
    model, x = fv.load(content), X.copy()
    for out in ({"z": x}, [x], {y: x[1:]}, {y: x.astype("f8")}, {y: 3}):
        with pytest.raises(fv.InputError, match="out must"):
            model.run({"x0": x}, out=out)
    assert model.run({"x0": x}, out={y: x})[y] is x
    np.testing.assert_array_equal(x, expected)


def decoder(g, q, k, v, past_key, past_value, mask):
    last = g("Sub", g("ReduceSum", mask, [1]), [1])
    lengths = [g("Cast", each, to=6) for each in (last, g("Gather", g("Shape", mask), 1))]
    operands = q, k, v, past_key, past_value, *lengths, *pair(2049, 8)
    how = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    return g("com.microsoft.GroupQueryAttention", *operands, outputs=3, **how)


def tokens(new, total):
    return [sample((1, new, 64), seed=total), *pair(1, new, 32), np.ones((1, total), "i8")]


def decoder_content():
    *new, mask = tokens(1, 6)
    axes = dict.fromkeys([0, 1, 2, 5], (1,)) | dict.fromkeys([3, 4], (2,))
    return opened(decoder, [*new, *pair(1, 2, 5, 16), mask], axes=axes)


def decoded(engine, session, device):
    """The outputs of a prompt and two steps that share their caches, and then those."""
    caches = [engine.OrtValue.ortvalue_from_numpy(x, device) for x in pair(1, 2, 2048, 16)]
    (result, *presents), binding = session.get_outputs(), session.io_binding()
    for new, total in [(5, 5), (1, 6), (1, 7)]:
        for name, x in zip(["x0", "x1", "x2", "x5"], tokens(new, total), strict=True):
            binding.bind_cpu_input(name, x)
        binding.bind_output(result.name)
        for past, present, cache in zip(["x3", "x4"], presents, caches, strict=True):
            binding.bind_ortvalue_input(past, cache)
            binding.bind_ortvalue_output(present.name, cache)
        session.run_with_iobinding(binding)
        assert [each.device_name() for each in binding.get_outputs()] == ["cpu", device, device]
        yield binding.get_outputs()[0].numpy().copy()
    yield from (each.numpy() for each in caches)


@compiled
def test_past_and_present_share_a_buffer(backend):
    """What lies beyond the sequence would be zeros, had the caches been copied."""
    import onnxruntime

    content = decoder_content()
    expected = decoded(onnxruntime, onnxruntime.InferenceSession(content), "cpu")
    results = decoded(drop_in, drop_in.InferenceSession(content), backend)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


@on("cpu")
def test_a_growing_cache_is_copied_once(backend):
    *new, mask = tokens(1, 2049)
    inputs, content = [*new, *pair(1, 2, 2048, 16), mask], decoder_content()
    model = fv.load(content)
    for result, wanted in zip(model(*inputs), onnx_runtime(content, *inputs), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    writers = [k for k in model.profile(*inputs).kernels if any("cache" in n for n in k.operators)]
    moved = sum(kernel.work.bytes for kernel in writers if kernel.seconds)
    assert 4 * inputs[3].nbytes < moved < 4.1 * inputs[3].nbytes


@compiled
def test_a_compiled_model_updates_a_buffer_that_is_on_both_sides(backend, copies):
    sketch = Sketch()
    operands = [sketch.input(X), sketch.input(NEW), sketch.constant([2, 0])]
    sketch.operator("DYNAMIC_UPDATE_SLICE", operands)
    model = litert.CompiledModel.from_buffer(sketch.content())
    (cache, new), (other,) = model.create_input_buffers(0), model.create_output_buffers(0)
    cache.write(X)
    new.write(NEW)
    assert copies(lambda: model.run_by_index(0, [cache, new], [other])) == 1
    np.testing.assert_array_equal(cache.array, X)
    # Buffers are on the host, so OpenCL works on copies of them.
    assert copies(lambda: model.run_by_index(0, [cache, new], [cache])) == (backend == "opencl")
    for buffer in (cache, other):
        np.testing.assert_array_equal(buffer.array, overlaid(X, NEW, 2))
