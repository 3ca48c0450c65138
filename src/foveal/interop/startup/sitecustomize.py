"""Installs the drop-ins as Python starts, and then runs the `sitecustomize` that this one hides.

Any Python that inherits the environment runs it. One that has no Foveal keeps its own engines.
"""

import importlib.util
import os
import sys

_folder = os.path.dirname(__file__)  # noqa: PTH120
sys.path[:] = [each for each in sys.path if each != _folder]

if importlib.util.find_spec("foveal"):
    from foveal.interop import install

    install()

_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
