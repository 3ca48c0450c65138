"""LiteRT's Python interface: `from foveal.interop.litert import Interpreter, CompiledModel`.

The public modules have the names of those in `ai_edge_litert`.
"""

from foveal.interop import versions
from foveal.interop.litert.compiled_model import *  # noqa: F403
from foveal.interop.litert.interpreter import *  # noqa: F403

__version__ = versions.LITERT
