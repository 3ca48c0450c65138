"""`import foveal` brings in little, and each name then finds what it needs."""

from cache.starts import output_of, start_python

import foveal as fv


def test_importing_the_package_leaves_numpy_to_the_app():
    assert output_of(start_python("import sys, foveal; print('numpy' in sys.modules)")) == "False\n"


def test_threads_may_be_the_first_to_use_each_name():
    code = """
from concurrent.futures import ThreadPoolExecutor
import foveal as fv
print(*ThreadPoolExecutor(32).map(lambda name: getattr(fv, name).__name__, fv.__all__))
"""
    assert [name.rpartition(".")[2] for name in output_of(start_python(code)).split()] == fv.__all__
