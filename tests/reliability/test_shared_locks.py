"""What users call outside compiling holds no lock, which a forked child would inherit shut."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import foveal as fv
from foveal.core.dtypes import INT8
from foveal.core.quantization import Quantization


def test_one_thread_checking_a_quantization_holds_up_no_other():
    is_inside, may_go_on = threading.Event(), threading.Event()

    class Waiting(tuple):
        def __iter__(self):
            is_inside.set()
            may_go_on.wait()
            return super().__iter__()

    with ThreadPoolExecutor(2) as threads:
        threads.submit(Quantization((1.0,), Waiting([0])).fitted, INT8, ())
        try:
            assert is_inside.wait(30)
            other = threads.submit(fv.Quantized, np.zeros(2, np.int8), 0.5)
            assert other.result(30).scale == 0.5
        finally:
            may_go_on.set()
