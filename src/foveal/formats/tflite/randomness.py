"""Random numbers."""

from __future__ import annotations

from foveal.formats import idioms, random_streams
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import randomness

converts = Converters()


def _seeded(stream: Value, seed: int, seed2: int) -> Value:
    """An operator's stream, which is the model's own if both seeds are zero."""
    return (
        random_streams.branch(random_streams.seeded(stream, seed), seed2)
        if seed or seed2
        else stream
    )


def _distribution(operator: AnyOperator) -> Build:
    def convert(
        shape: Value, *, stream: Value, out: TfliteTensor, seed: int = 0, seed2: int = 0
    ) -> Value:
        extents = idioms.size_list("shape", shape)
        return apply(operator, _seeded(stream, seed, seed2), extents, out.dtype)

    return convert


converts.add(
    {
        "RANDOM_STANDARD_NORMAL": _distribution(randomness.normal),
        "RANDOM_UNIFORM": _distribution(randomness.uniform),
    }
)


@converts("MULTINOMIAL")
def multinomial(
    logits: Value,
    num_samples: Value,
    *,
    stream: Value,
    out: TfliteTensor,
    seed: int = 0,
    seed2: int = 0,
) -> Value:
    count = idioms.size("num_samples", num_samples)
    return random_streams.categorical(_seeded(stream, seed, seed2), logits, count, out.dtype)
