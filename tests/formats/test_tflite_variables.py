"""Resource variables, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from formats.samples import floats
from formats.test_tflite_control import BOOL, COUNT, INT32, is_below
from formats.tflite_models import Result, Sketch, assert_follows_litert, options

import foveal as fv
from foveal.interop import litert as drop_in

X = floats(3, 5)
CALLS = [X, -X, X * 2, -X, X]


def as_handle(sketch, index):
    sketch.graph.tensors[index].type = schema.TensorType.RESOURCE
    return index


def handle(sketch, name="total", container=""):
    table = options("VarHandle", sharedName=name, container=container)
    return as_handle(sketch, sketch.operator("VAR_HANDLE", [], table))


def effect(sketch, name, inputs, table=None):
    """Adds an operator without outputs."""
    outputs = sketch.graph.outputs
    sketch.operator(name, inputs, table)
    sketch.graph.operators[-1].outputs, sketch.graph.outputs = [], outputs


def read(sketch, variable, like=X, result=None):
    index = sketch.operator("READ_VARIABLE", [variable], results=result and [result])
    sketch.graph.tensors[index].shape = list(like.shape)
    return index


def add_to(sketch, variable, x):
    total = sketch.operator("ADD", [read(sketch, variable), x], options("Add"))
    effect(sketch, "ASSIGN_VARIABLE", [variable, total])
    return total


def call_once(sketch):
    effect(sketch, "CALL_ONCE", [], options("CallOnce", initSubgraphIndex=1))
    return sketch


def initialised(**contents):
    """A model whose subgraph 1 gives these variables their first contents."""
    sketch = Sketch()
    setup = sketch.subgraph()
    for name, array in contents.items():
        effect(setup, "ASSIGN_VARIABLE", [handle(setup, name), setup.constant(array)])
    setup.graph.outputs = []
    return call_once(sketch)


def running_total():
    sketch = initialised(total=X * 10)
    add_to(sketch, handle(sketch), sketch.input(X))
    return sketch


def test_a_running_total(backend):
    assert_follows_litert(running_total().content(), CALLS, 1e-5)


def test_an_output_is_not_the_state(backend):
    model = fv.load(running_total().content())
    model(X)[...] = 0
    np.testing.assert_allclose(model(X), X * 12, rtol=1e-6)


@pytest.mark.parametrize("scale", [None, 0.5])
def test_a_streaming_window(backend, scale):
    """The ring buffer of a keyword spotter, in floats or in codes."""
    result = Result("int8", scale, 3) if scale else Result()
    calls = [(x[:1] * 20).astype(result.dtype) for x in CALLS]

    def operand(array):
        return fv.Quantized(array, scale, 3) if scale else array

    sketch = initialised(window=operand(np.ones((3, 5), result.dtype)))
    window, x = handle(sketch, "window"), sketch.input(operand(calls[0]))
    parts = [read(sketch, window, result=result), x]
    joined = sketch.operator("CONCATENATION", parts, options("Concatenation"), [result])
    bounds = [sketch.constant([1, 0]), sketch.constant([3, 5])]
    effect(
        sketch,
        "ASSIGN_VARIABLE",
        [window, sketch.operator("SLICE", [joined, *bounds], None, [result])],
    )
    sketch.graph.outputs = [joined]
    assert_follows_litert(sketch.content(), calls, 0)


def test_a_variable_that_grows(backend):
    sketch = initialised(seen=X)
    seen = handle(sketch, "seen")
    joined = sketch.operator(
        "CONCATENATION", [read(sketch, seen), sketch.input(X)], options("Concatenation")
    )
    effect(sketch, "ASSIGN_VARIABLE", [seen, joined])
    model = fv.load(sketch.content())
    for count, x in enumerate(CALLS, 1):
        np.testing.assert_array_equal(model(x), np.concatenate([X, *CALLS[:count]]))


def test_a_variable_that_is_only_initialised_is_a_constant():
    sketch = initialised(total=X, weights=X * 3)
    total = add_to(sketch, handle(sketch), sketch.input(X))
    sketch.operator("MUL", [total, read(sketch, handle(sketch, "weights"))], options("Mul"))
    assert_follows_litert(sketch.content(), CALLS, 1e-5, backends="reference")
    assert len(fv.load(sketch.content()).network.state) == 1


def test_containers_keep_variables_apart():
    sketch = running_total()
    other = handle(sketch, container="other")
    effect(sketch, "ASSIGN_VARIABLE", [other, sketch.graph.inputs[0]])
    sketch.operator("SUB", [read(sketch, handle(sketch)), read(sketch, other)], options("Sub"))
    assert_follows_litert(sketch.content(), CALLS, 1e-5, backends="reference")


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_branch_assigns(backend, is_passed):
    sketch = initialised(total=X * 10)
    then, otherwise = sketch.subgraph(), sketch.subgraph()
    for branch in (then, otherwise):
        given, x = as_handle(branch, branch.input(COUNT)), branch.input(X)
        if branch is then:
            add_to(branch, given if is_passed else handle(branch), x)
        branch.operator("NEG", [x])
    x, total = sketch.input(X), handle(sketch)
    table = options("If", thenSubgraphIndex=2, elseSubgraphIndex=3)
    negated = sketch.operator("IF", [is_below(sketch, x, 0), total, x], table)
    sketch.operator("ADD", [negated, read(sketch, total)], options("Add"))
    assert_follows_litert(sketch.content(), CALLS, 1e-5)


def looping(limit):
    sketch = initialised(total=X)
    test, body = sketch.subgraph(), sketch.subgraph()
    count, total, _ = test.input(COUNT), as_handle(test, test.input(COUNT)), test.input(X)
    if limit == "the total":
        is_below(test, read(test, total), 99)
    else:
        test.operator("LESS", [count, test.constant(limit)], results=BOOL)
    count, total, x = body.input(COUNT), as_handle(body, body.input(COUNT)), body.input(X)
    add_to(body, total, body.operator("ABS", [x]))
    count = body.operator("ADD", [count, body.constant(1)], options("Add"), INT32)
    body.graph.outputs = [count, total, x]
    inputs = [sketch.constant(0), handle(sketch), sketch.input(X)]
    table = options("While", condSubgraphIndex=2, bodySubgraphIndex=3)
    sketch.operator("WHILE", inputs, table, [*INT32, *INT32, Result()])
    read(sketch, as_handle(sketch, sketch.graph.outputs[1]))
    return sketch, test


@pytest.mark.parametrize("limit", [0, 3, 50, "the total"])
def test_a_loop_assigns(backend, limit):
    assert_follows_litert(looping(limit)[0].content(), CALLS, 1e-3)


def with_signatures():
    """A total with a signature that adds to it, one that reads it and one that replaces it."""
    sketch = running_total()
    reader, writer = call_once(sketch.subgraph()), call_once(sketch.subgraph())
    reader.operator("MUL", [reader.input(X), read(reader, handle(reader))], options("Mul"))
    effect(writer, "ASSIGN_VARIABLE", [handle(writer), x := writer.input(X)])
    writer.operator("NEG", [x])
    graphs = sketch.model.subgraphs
    sketch.model.signatureDefs = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", graphs[number].inputs[0])],
            [schema.TensorMapT("y", graphs[number].outputs[0])],
            key,
            subgraphIndex=number,
        )
        for key, number in {"add": 0, "read": 2, "write": 3}.items()
    ]
    return sketch.content()


def session_on(engine, content):
    resolver = engine.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = engine.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for key in ("read", "add", "add", "read", "reset", "add", "write", "read", "add", "reset"):
        if key == "reset":
            interpreter.reset_all_variables()
        else:
            yield interpreter.get_signature_runner(key)(x=X)["y"]
    # Another rank is another model inside the drop-in.
    yield interpreter.get_signature_runner("add")(x=X[0])["y"]
    yield interpreter.get_signature_runner("read")(x=X)["y"]


@pytest.mark.usefixtures("entry_folder")
def test_signatures_share_variables_which_no_reset_touches(backend):
    content = with_signatures()
    for _ in ("cold", "warm"):
        np.testing.assert_allclose(
            list(session_on(drop_in, content)), list(session_on(litert, content)), rtol=1e-6
        )


def test_a_signature_is_resized_to_suit_what_another_assigned():
    runner = drop_in.Interpreter(model_content=with_signatures()).get_signature_runner
    runner("write")(x=X[:2])
    np.testing.assert_array_equal(runner("add")(x=X[:2])["y"], X[:2] * 2)


def test_a_compiled_model_shares_them_too():
    model = drop_in.CompiledModel.from_buffer(with_signatures())
    for number in (0, 0, 1):
        inputs, outputs = model.create_input_buffers(number), model.create_output_buffers(number)
        inputs[0].write(X)
        model.run_by_index(number, inputs, outputs)
    np.testing.assert_allclose(outputs[0].read(X.size, "float32"), (12 * X * X).ravel(), rtol=1e-6)


def test_a_variable_that_nothing_assigns_is_a_fault():
    sketch = Sketch()
    sketch.operator("ADD", [sketch.input(X), read(sketch, handle(sketch))], options("Add"))
    with pytest.raises(fv.ModelError, match="never assigned"):
        fv.load(sketch.content())


def assigning_in_a_condition():
    sketch, test = looping(3)
    effect(test, "ASSIGN_VARIABLE", test.graph.inputs[1:])
    return sketch


def taking_a_handle():
    sketch = Sketch()
    read(sketch, as_handle(sketch, sketch.input(COUNT)))
    return sketch


def returning_a_handle():
    handle(sketch := running_total())
    return sketch


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (assigning_in_a_condition, "ASSIGN_VARIABLE in the condition of a WHILE"),
        (taking_a_handle, "handle that comes from no VAR_HANDLE"),
        (returning_a_handle, "an output with type resource"),
        (lambda: call_once(running_total()), "CALL_ONCE that follows a use"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fv.UnsupportedError, match=message):
        fv.load(make().content())
