"""Runs the same scripts on LiteRT's interpreter and on Foveal's."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs
from interop.signatures import X, custom_operator, two_signatures

import foveal as fv
from foveal.interop import litert as ours


def both(script, **source):
    """Asserts that the script returns the same from each interpreter."""
    results = [
        script(
            engine.Interpreter(
                **source,
                num_threads=1,
                experimental_op_resolver_type=engine.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
        )
        for engine in (ours, theirs)
    ]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", ["trained_lstm_int8", "kws_ref_model", "selfie_segmentation"])
def test_details(shared, name):
    def script(engine):
        ends = engine.get_input_details(), engine.get_output_details()
        return ends, engine.get_tensor_details(), engine.get_signature_list()

    both(script, model_path=str(shared / "models" / f"{name}.tflite"))


def test_subgraphs_are_counted(shared):
    def script(engine):
        return engine.num_subgraphs()

    both(script, model_content=two_signatures())
    both(script, model_path=str(shared / "models" / "kws_ref_model.tflite"))


def test_state_lasts_until_it_is_reset(shared):
    image = np.random.default_rng(0).integers(-128, -60, (1, 28, 28), np.int8)

    def script(engine):
        engine.allocate_tensors()
        (x,), (y,) = engine.get_input_details(), engine.get_output_details()
        seen = []
        for between in (engine.allocate_tensors, engine.reset_all_variables) * 2:
            engine.set_tensor(x["index"], image)
            engine.invoke()
            seen.append(engine.get_tensor(y["index"]))
            between()
        assert not np.array_equal(seen[0], seen[1])
        return seen, engine.get_signature_runner()(fixed_input=image)

    both(script, model_path=str(shared / "models" / "trained_lstm_int8.tflite"))


@pytest.mark.parametrize("shape", [(3, 4), (2, 1, 4)])
def test_resizing(shape):
    def script(engine):
        engine.allocate_tensors()
        engine.resize_tensor_input(0, shape)
        engine.allocate_tensors()
        details = engine.get_tensor_details()
        engine.tensor(0)()[...] = X
        engine.invoke()
        return details, engine.tensor(3)().copy(), engine.get_tensor(1), engine.get_tensor(2)

    both(script, model_content=two_signatures(), experimental_preserve_all_tensors=True)


def test_signatures():
    def script(engine):
        square, add = map(engine.get_signature_runner, ("square", "add"))
        results = square(square_0=X), add(add_0=np.vstack([X, -X]))
        return (
            engine.get_signature_list(),
            results,
            add.get_input_details(),
            add.get_output_details(),
        )

    both(script, model_content=two_signatures())
    np.testing.assert_array_equal(fv.load(two_signatures())(X), X * X)


@pytest.mark.parametrize("engine", [ours, theirs])
@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (ValueError, lambda it: it.set_tensor(0, X.astype(float))),
        (ValueError, lambda it: it.set_tensor(0, X[0])),
        (ValueError, lambda it: it.get_tensor(99)),
        (ValueError, lambda it: it.get_signature_runner()),
        (ValueError, lambda it: it.get_signature_runner("add")(y=X)),
        (ValueError, lambda it: type(it)()),
        (ValueError, lambda it: type(it)(model_content=b"not a model at all")),
        (ValueError, lambda it: type(it)(model_content=two_signatures(), num_threads=0)),
        (RuntimeError, lambda it: it.resize_tensor_input(0, [1, 5], strict=True)),
        (RuntimeError, lambda it: (it.resize_tensor_input(0, [1, 5]), it.allocate_tensors())),
        (RuntimeError, lambda it: type(it)(model_content=custom_operator()).allocate_tensors()),
        (RuntimeError, lambda it: (it.resize_tensor_input(0, [2, 4]), it.invoke())),
    ],
)
def test_mistakes_raise_what_scripts_expect(engine, error, mistake):
    interpreter = engine.Interpreter(model_content=two_signatures())
    interpreter.allocate_tensors()
    with pytest.raises(error):
        mistake(interpreter)
