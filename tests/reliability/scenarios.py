"""What befalls a process in service. These run in a new one, so this module imports little."""

import contextlib
import ctypes
import gc
import os
import resource
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np

import foveal as fv

ONES = np.ones((256, 256), np.float32)


def squaring(**options):
    return fv.jit(lambda x: x @ x, **options)


def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def assert_squares(function, side=256):
    assert (function(ONES[:side, :side]) == side).all()


def complaint(attempt):
    try:
        attempt()
    except fv.FovealError as error:
        return str(error)
    return ""


def fork_after_a_run():
    assert_squares(function := squaring(threads=2))
    in_a_child(lambda: (assert_squares(function), assert_squares(function, 100)))
    assert_squares(function)


def fork_while_another_thread_compiles():
    function, sides = squaring(), [1]

    def compile_new_shapes():
        for side in range(2, 12):
            sides.append(side)
            assert_squares(function, side)

    (compiling := threading.Thread(target=compile_new_shapes)).start()
    for _ in range(4):
        time.sleep(0.02)
        in_a_child(lambda: assert_squares(function, sides[-1]))
    compiling.join()


def fork_after_opencl():
    function = fv.jit(lambda x: x + 1, backends="opencl")
    on_device = function(fv.to_device(ONES, "opencl"))

    def only_the_cpu_works():
        uses = (
            lambda: function(ONES),
            lambda: function(on_device),
            lambda: np.asarray(on_device),
            lambda: fv.to_device(ONES, "opencl"),
            fv.synchronize,
        )
        assert all("'spawn'" in complaint(use) for use in uses)
        assert_squares(squaring())

    function(ONES)
    in_a_child(only_the_cpu_works)
    assert (function(ONES) == 2).all()


def interrupt_a_long_kernel():
    """Whole, the one kernel would take minutes. The timer's thread runs only if the GIL is free."""
    weights = np.ones((16, 255, 255, 16), np.float32)
    function = fv.jit(lambda x: fv.nn.conv2d(x, weights), threads=2)
    x = np.zeros((1, 2000, 1000, 16), np.float32)
    function.programs(x)[0].artifact()
    sys.setswitchinterval(1000)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with contextlib.suppress(KeyboardInterrupt):
        function(x)
        raise AssertionError("it ran to the end")
    assert_squares(squaring(threads=2))


def idle():
    assert_squares(squaring(threads=2))
    time.sleep(0.3)
    start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - start < 0.1


def one_allowed_core():
    """No worker starts, whatever `threads` says, so none can take the core from the caller."""
    os.sched_setaffinity(0, {core := max(os.sched_getaffinity(0))})
    assert squaring().explain(ONES).kernels[0].device.endswith(" 1 thread")
    assert_squares(squaring(threads=16))
    assert threading.active_count() == 1
    assert os.sched_getaffinity(0) == {core}


def no_threads_left():
    threading.stack_size(2**45)
    assert_squares(squaring(threads=2))
    assert threading.active_count() == 1


def floating_point_mode(backend):
    """Rounding and the treatment of subnormal numbers both show in these results."""

    def probe():
        tiny, one = np.float32([1e-39]), np.float32([1])
        rounding = ctypes.CDLL("libm.so.6").fegetround()
        return rounding, (tiny * 0.5).tobytes(), (one / 3).tobytes(), np.geterr()

    before = probe()
    assert before[1] != bytes(4)
    fv.jit(lambda x: fv.nn.softmax(x * 1e-39), backends=backend, threads=2)(ONES)
    assert probe() == before


def _holdings():
    gc.collect()
    time.sleep(0.1)  # A thread that has just linked a kernel may still be ending.
    own = Path("/proc/self")
    resident = int((own / "statm").read_text().split()[1]) * resource.getpagesize()
    counts = [len(list((own / part).iterdir())) for part in ("task", "fd")]
    return resident, len((own / "maps").read_text().splitlines()), counts


def assert_levels_off(step, times):
    for _ in range(times // 5):
        step()
    memory, mappings, threads_and_files = _holdings()
    for _ in range(times):
        step()
    later = _holdings()
    assert later[0] - memory < 2**21, f"{later[0] - memory:,} more bytes"
    assert later[1] - mappings < 20, f"{later[1] - mappings} more mappings"
    assert later[2] == threads_and_files


def growth(path):
    x = ONES[:1, :4].copy()

    def load_and_release():
        fv.load(path, threads=2)(x)
        gc.collect()

    load_and_release()
    gc.freeze()  # Makes each collection quick.
    assert_levels_off(load_and_release, 500)
    model = fv.load(path, threads=2)

    def fail():
        assert complaint(lambda: model(ONES))
        assert complaint(lambda: fv.load(Path(path).read_bytes()[:-9]))

    assert_levels_off(lambda: model(x), 100_000)
    assert_levels_off(fail, 2000)


def too_little_memory(*paths):
    """The models are within the limits, but not within what the process may have."""
    assert_squares(function := squaring(threads=1))
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
    for path in paths:
        assert "more memory than" in complaint(lambda p=path: fv.load(p, threads=1)(ONES[:1, :4]))
    assert_squares(function)


def on_the_cpu():
    """Children spare each scenario the time that a new interpreter takes."""
    floating_point_mode("cpu")
    fork_after_a_run()
    in_a_child(fork_while_another_thread_compiles)
    in_a_child(interrupt_a_long_kernel)
    in_a_child(idle)
    in_a_child(one_allowed_core)
    in_a_child(no_threads_left)


def on_opencl():
    floating_point_mode("opencl")
    fork_after_opencl()
