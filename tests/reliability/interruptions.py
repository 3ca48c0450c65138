"""Raises `KeyboardInterrupt` at chosen places, of those at which a signal's handler can run."""

import contextlib
import contextvars
import dis
import gc
import sys
import threading

from foveal.core import forks

RESUME = dis.opmap["RESUME"]


def place_of(frame, event):
    """Handlers run as a function starts or resumes, and after a call; not as a generator closes."""
    is_entry = event == "call" and frame.f_code.co_code[frame.f_lasti] == RESUME
    return (frame.f_code, frame.f_lasti) if is_entry or event == "c_return" else None


def profiled(action, visit):
    """Runs `action`, and tells `visit` of each such place that this thread comes to."""

    def profile(frame, event, _):
        if frame.f_code.co_filename != __file__ and (place := place_of(frame, event)):
            visit(place)

    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)


def places_in(action):
    places = {}
    profiled(action, places.setdefault)
    return list(places)


def process_state():
    """NumPy's own `errstate` can be interrupted half way, so its variable is left out."""
    variables = {k.name: v for k, v in contextvars.copy_context().items() if "numpy" not in k.name}
    gate = forks.delaying_forks.__self__
    return variables, gc.isenabled(), sys.getswitchinterval(), list(gate._inside)


def on_another_thread(check):
    """A lock that the interrupted thread still held would let only that thread pass."""
    passed = []
    thread = threading.Thread(target=lambda: passed.append(check()), daemon=True)
    thread.start()
    thread.join(60)
    assert passed


@contextlib.contextmanager
def interrupted(action, place):
    """The exception lives on in the body, as it does at a prompt. Gives whether it was raised."""
    raised, caught = [], []

    def interrupt(reached):
        if reached == place:
            raised.append(True)
            raise KeyboardInterrupt

    before = process_state()
    try:
        profiled(action, interrupt)
    except KeyboardInterrupt as error:
        caught.append(error)
    assert len(caught) == len(raised), f"lost at {place}"
    assert process_state() == before, f"left changed at {place}"
    yield bool(raised)
