"""Builds small TFLite models, and runs them on LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import foveal as fv


@dataclass
class Result:
    """The declaration of an operator's output."""

    dtype: str = "float32"
    scale: float | None = None
    zero_point: int = 0


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name)
        setattr(table, name, value)
    return table


def array_of(operand):
    return operand.codes if isinstance(operand, fv.Quantized) else np.asarray(operand)


class Sketch:
    """A model that a test adds to, and may damage, before it is written."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )

    def subgraph(self):
        """A sketch of one more subgraph of this model."""
        inner = Sketch()
        inner.model = self.model
        self.model.subgraphs.append(inner.graph)
        return inner

    def tensor(self, shape, dtype, scale=None, zero_point=0, axis=0):
        index = len(self.graph.tensors)
        element_type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor = schema.TensorT(shape=list(shape), type=element_type, name=f"t{index}")
        if scale is not None:
            scales, zero_points = np.broadcast_arrays(np.ravel(scale), zero_point)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.tolist(), zeroPoint=zero_points.tolist(), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return index

    def like(self, operand):
        if not isinstance(operand, fv.Quantized):
            return self.tensor(operand.shape, operand.dtype)
        axis = operand.quantization.axis or 0
        return self.tensor(operand.shape, operand.dtype, operand.scale, operand.zero_point, axis)

    def input(self, operand):
        self.graph.inputs.append(self.like(operand))
        return self.graph.inputs[-1]

    def constant(self, operand):
        """A list or a Python integer is int32, and `None` is an input that is left out."""
        if operand is None:
            return -1
        operand = np.int32(operand) if isinstance(operand, int | list) else operand
        index = self.like(operand)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(np.frombuffer(array_of(operand).tobytes(), "u1")))
        return index

    def operator(self, name, inputs, table=None, results=None):
        """Adds an operator, whose outputs become the model's."""
        outputs = [self.tensor((), **vars(result)) for result in results or [Result()]]
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.model.operatorCodes), list(inputs), outputs)
        if table:
            kind = getattr(schema.BuiltinOptions, type(table).__name__.removesuffix("T"))
            operator.builtinOptionsType, operator.builtinOptions = kind, table
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
        )
        self.graph.operators.append(operator)
        self.graph.outputs = list(outputs)
        return outputs[0]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def operator_sketch(name, x, *constants, table=None, results=None):
    """One operator, whose first input is the model's."""
    sketch = Sketch()
    sketch.operator(name, [sketch.input(x), *map(sketch.constant, constants)], table, results)
    return sketch


def litert(content, *inputs, keep_tensors=False):
    """An interpreter that has run, on LiteRT's built-in kernels."""
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=keep_tensors,
    )
    indices = [each["index"] for each in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return interpreter


def outputs_of(interpreter):
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def assert_agrees_with_litert(sketch, x, tolerance=1e-5):
    """Codes may be one quantum apart; other integers must be equal."""
    content, x = sketch.content(), array_of(x)
    model = fv.load(content, backends="reference")
    results = model.run({"t0": x}).values()
    expected = outputs_of(litert(content, x))
    for spec, result, wanted in zip(model.outputs, results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=tolerance)
        else:
            steps = np.abs(result.astype(int) - wanted)
            assert steps.max() <= (1 if spec.quantization else 0)


def litert_answers(content, calls):
    interpreter = litert(content, calls[0])
    answers = outputs_of(interpreter)
    for x in calls[1:]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        answers += outputs_of(interpreter)
    return np.array(answers)


def assert_follows_litert(content, calls, tolerance, **placement):
    model = fv.load(content, **placement)
    answers, expected = np.array([model(x) for x in calls]), litert_answers(content, calls)
    assert (answers.shape, answers.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(answers.astype(float), expected, rtol=0, atol=tolerance)
    model.reset_state()
    np.testing.assert_array_equal(model(calls[0]), answers[0])
    return answers
