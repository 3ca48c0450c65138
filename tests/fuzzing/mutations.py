"""Changes a model through its schema, so that most mutants get past the parser."""

import contextlib
import math
import struct

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

LARGE = (255, 4097, *(2**n for n in (16, 20, 28, 30, 31, 40, 62)), 2**31 - 1, 2**32 + 1, 2**63 - 1)
FLOATS = (0.0, -0.0, -1.0, 0.5, 2.0, 1e-38, 1e-6, 1e6, 3e38, math.inf, -math.inf, math.nan)
DTYPES = ("?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
HOSTILE_NAME = 'name"\n*/ <script>'


def an_integer(random, old=0):
    large, near = random.choice(LARGE), [old + 1, old - 1, old * 2, -old, random.randint(-6, 18)]
    return _wrapped(random.choice([0, 0, 1, -1, *near, large, large, large, large, -large - 1]))


def changed_elements(random, array):
    """A copy, in which one element or all of them are awkward."""
    array = np.array(array)
    count = min(array.size, random.choice([1, 1, 64]))
    for place in random.sample(range(array.size), count):
        old = array.flat[place].item()
        new = random.choice(FLOATS) if isinstance(old, float) else an_integer(random, int(old))
        with np.errstate(all="ignore"):
            array.flat[place] = np.array(new).astype(array.dtype)
    return array


def _wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def _changed_value(random, old, others):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return an_integer(random, old)
    if isinstance(old, float):
        return random.choice(FLOATS)
    kin = [each for each in others if type(each) is type(old)]
    return random.choice([old[:0], HOSTILE_NAME if isinstance(old, str) else b"\xff", *kin[:12]])


def _change_length(random, items):
    place = random.randrange(len(items))
    match random.randrange(4):
        case 0:
            del items[place]
        case 1:
            del items[place:]
        case 2:
            items.append(items[place])
        case _:
            items.reverse()


def changed_bytes(random, content):
    damaged, place = bytearray(content), random.randrange(len(content))
    match random.randrange(3):
        case 0:
            del damaged[place:]
        case 1:
            damaged[place] ^= 1 << random.randrange(8)
        case _:
            place -= place % 4
            damaged[place : place + 4] = struct.pack("<I", an_integer(random, place) % 2**32)
    return bytes(damaged)


def changed_onnx(random, content):
    model = onnx.ModelProto.FromString(content)
    for _ in range(random.choice([1, 1, 2, 3])):
        change = random.choice([_field, _tensor, _input, _attribute] * 3 + [_operator, _retyped])
        # Protobuf refuses a number that its field cannot hold, and a list may have become empty.
        with contextlib.suppress(ValueError, LookupError, TypeError, onnx.defs.SchemaError):
            change(random, model)
    return model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def _field(random, model):
    fields = list(_fields(model))
    weights = [6 if isinstance(v, int | float) or f.is_repeated else 1 for _, f, v in fields]
    ((message, field, value),) = random.choices(fields, weights)
    others = [value for *_, value in random.sample(fields, len(fields))]
    if field.is_repeated and (field.message_type or random.random() < 0.3):
        _change_length(random, value)
    elif field.is_repeated:
        place = random.randrange(len(value))
        value[place] = _changed_value(random, value[place], others)
    elif field.message_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _changed_value(random, value, others))


def _changed_shape(random, shape):
    shape = list(shape)
    if shape and random.random() < 0.6:
        shape[random.randrange(len(shape))] = random.choice([0, 0, 1, 2, 3, 7, 17, 300])
    elif shape and random.random() < 0.6:
        _change_length(random, shape)
    else:
        shape.insert(random.randint(0, len(shape)), 1)
    return shape


def _changed_array(random, array):
    """Still a sound tensor, so that it reaches the operator."""
    match random.randrange(4):
        case 0:
            return np.resize(array, _changed_shape(random, array.shape))
        case 1:
            with np.errstate(all="ignore"):
                return array.astype(random.choice(DTYPES))
    return changed_elements(random, array)


def _tensor(random, model):
    tensor = random.choice([m for m, f, _ in _fields(model) if f.name == "data_type"])
    if math.prod(map(abs, tensor.dims)) < 2**16 and not tensor.data_location:
        array = _changed_array(random, onnx.numpy_helper.to_array(tensor))
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _input(random, model):
    shape = random.choice(model.graph.input).type.tensor_type.shape
    extents = _changed_shape(random, [each.dim_value for each in shape.dim])
    del shape.dim[:]
    for extent in extents:
        shape.dim.add(**{"dim_value": extent} if random.random() < 0.9 else {"dim_param": "n"})


def _attribute(random, model):
    """Sets one that the schema knows, whether or not the seed has it."""
    node = random.choice(model.graph.node)
    known = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).attributes
    name = random.choice(sorted(known))
    count = random.choice([1, 2, 2, 3, 4])
    value = {
        "INT": an_integer(random),
        "INTS": [random.choice([1, 2, an_integer(random)]) for _ in range(count)],
        "FLOAT": random.choice(FLOATS),
        "FLOATS": random.choices(FLOATS, k=count),
    }[known[name].type.name]
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def _any_attribute(random):
    number, real = an_integer(random), random.choice(FLOATS)
    return random.choice([number, number, real, [number, 1], [real], HOSTILE_NAME])


def _retyped(random, model):
    """Nothing but the converter knows the types of an extension's attributes."""
    attribute = random.choice(random.choice(model.graph.node).attribute)
    attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, _any_attribute(random)))


def _operator(random, model):
    if random.random() < 0.5:
        model.opset_import[0].version = random.randint(7, onnx.defs.onnx_opset_version())
    else:
        names = sorted(each.name for each in onnx.defs.get_all_schemas())
        random.choice(model.graph.node).op_type = random.choice(names)


def changed_tflite(random, content):
    while True:
        model = schema.ModelT.InitFromPackedBuf(bytearray(content))
        # The writer refuses a number that its field cannot hold, so then we draw again.
        with contextlib.suppress(TypeError, ValueError, LookupError, OverflowError, struct.error):
            for _ in range(random.choice([1, 1, 2, 3])):
                random.choice([_member, _member, _option, _stored, _stored])(random, model)
            builder = flatbuffers.Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
            return bytes(builder.Output())


def _members(table):
    for name, value in vars(table).items():
        if value is not None and name not in ("name", "hasRank", "debugMetadataIndex"):
            yield table, name, value
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from _members(child)


def _member(random, root):
    table, name, value = random.choice(list(_members(root)))
    if isinstance(value, np.ndarray) and random.random() < 0.7:
        value = changed_elements(random, value)
    elif isinstance(value, list | np.ndarray):
        _change_length(random, value := list(value))
    else:
        value = None if hasattr(value, "Pack") else _changed_value(random, value, [])
    setattr(table, name, value)


def _option(random, model):
    operator = random.choice(random.choice(model.subgraphs).operators)
    if operator.customOptions is not None:
        named = flexbuffers.Loads(bytes(operator.customOptions))
        named[random.choice(sorted(named))] = _any_attribute(random)
        operator.customOptions = list(flexbuffers.Dumps(named))
    elif operator.builtinOptions and random.random() < 0.8:
        _member(random, operator.builtinOptions)
    else:
        code = model.operatorCodes[operator.opcodeIndex]
        code.builtinCode = random.randrange(210)
        code.deprecatedBuiltinCode, operator.builtinOptions = min(code.builtinCode, 127), None


_DTYPES = {
    code: np.dtype(name.lower())
    for name, code in vars(schema.TensorType).items()
    if name.lower() in np.sctypeDict and name.isupper() and np.dtype(name.lower()).kind in "biuf"
}


def _stored(random, model):
    tensor = random.choice(random.choice(model.subgraphs).tensors)
    shape, buffer = [] if tensor.shape is None else tensor.shape, model.buffers[tensor.buffer]
    if buffer.data is None or tensor.type not in _DTYPES:
        tensor.shape = _changed_shape(random, shape)
        return
    array = np.frombuffer(bytes(buffer.data), _DTYPES[tensor.type]).reshape(shape)
    array = _changed_array(random, array)
    tensor.shape, buffer.data = list(array.shape), np.frombuffer(array.tobytes(), np.uint8)
    tensor.type = getattr(schema.TensorType, array.dtype.name.upper())
