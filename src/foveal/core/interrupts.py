"""Changes of state that Ctrl-C cannot leave half done.

Python raises `KeyboardInterrupt` on the main thread alone: on entering a Python function, at the
end of a loop's iteration, and after a call. So it can fall just before a `try`, or at the start of
an `__exit__`. It cannot fall within C code, or on another thread.
"""

from __future__ import annotations

import _thread
import functools
import itertools
import operator
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, NoReturn, ParamSpec, TypeAlias, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Value = TypeVar("Value")

Steps: TypeAlias = Sequence[Callable[[], object]]
"""Functions that are written in C, or `partial`s of such."""


def _refuse_reuse() -> NoReturn:
    raise RuntimeError("this context manager serves one `with`; make another")


_REFUSALS = map(operator.call, itertools.repeat(_refuse_reuse))


class _Method(property):
    """A method that is whatever an attribute of the instance holds, with no Python in between."""

    def __call__(self, instance: object, *arguments: object) -> Any:
        """`ExitStack` looks methods up on the class."""
        return self.__get__(instance)(*arguments)


class Bracket:
    """A context manager that Ctrl-C cannot split: it takes either all of its steps or none.

    It serves one `with`, and calls `before` on entry and `after` on exit.
    """

    def __init__(self, before: Steps = (), after: Steps = ()) -> None:
        self._before, self._after = before, after
        entries = itertools.chain(map(list, [map(operator.call, before)]), _REFUSALS)
        self._enter: Callable[[], object] = partial(next, entries)
        # `format` is the built-in that ignores the arguments of `__exit__`. Its look-up takes the
        # steps, and its empty result lets any exception pass.
        finish: dict[str, object] = defaultdict(partial(list, map(operator.call, after)))
        self._exit = partial("{0[steps]!s:.0}".format, finish)

    __enter__: Callable[..., object] = _Method(operator.attrgetter("_enter"))
    __exit__: Callable[..., None] = _Method(operator.attrgetter("_exit"))

    def around(self, inner: Bracket) -> Bracket:
        """One bracket that acts as `with self, inner`."""
        return Bracket([*self._before, *inner._before], [*inner._after, *self._after])


def setting(variable: ContextVar[Value], value: Value) -> Bracket:
    """A bracket that gives a context variable this value within a `with`."""
    tokens: list[Token[Value]] = []
    change = partial(tokens.extend, map(variable.set, [value]))
    return Bracket([change], [partial(next, map(variable.reset, tokens))])


class BracketDecorator(Bracket):
    """A bracket that can also decorate a function, each call of which then gets a new one."""

    def __init__(self, make: Callable[[], Bracket]) -> None:
        self._make, first = make, make()
        super().__init__(first._before, first._after)

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with self._make():
                return function(*arguments, **keywords)

        return call


def off_main_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function that must not be interrupted. Ctrl-C takes effect once it returns."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        work = partial(function, *arguments, **keywords)
        if threading.get_ident() != threading.main_thread().ident:
            return work()
        task = Task(work)
        try:
            return task.result() if task.start() else work()
        finally:
            task.withdraw()

    return call


@off_main_thread
def map_off_main_thread(
    function: Callable[[Value], Result], items: Iterable[Value]
) -> list[Result]:
    """`map` on one other thread, for a function that would otherwise start one for each item."""
    return list(map(function, items))


def alongside(chore: Callable[[], object], work: Callable[[], Result]) -> Result:
    """The result of `work`, during which another thread may do a chore that fills some memo.

    The chore's errors are dropped: whatever needs its result does it again, and raises them.
    """
    task = Task(chore)
    try:
        task.start()
        return work()
    finally:
        task.withdraw()


class Task:
    """A function that runs on a thread of its own.

    A `threading.Thread` runs Python code when it is freed, and its `start` and `join` can be
    interrupted with a lock held.
    """

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = [work]
        self._running, self._unfinished = threading.Lock(), threading.Lock()
        self._unfinished.acquire()
        self._result: Any = None
        self._errors: list[BaseException] = []

    def start(self) -> bool:
        """Starts the function, and returns whether the system had a thread to give."""
        with suppress(RuntimeError):
            _thread.start_new_thread(self._run, ())
            return True
        return False

    def _run(self) -> None:
        with self._running:
            try:
                self._result = self._work.pop()() if self._work else None
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # What they hold is freed here.
                self._errors.append(error)
        self._unfinished.release()

    def result(self) -> Any:
        """Waits for the function, and returns or raises what it did."""
        self._unfinished.acquire()
        if self._errors:
            raise self._errors.pop()
        return self._result

    def withdraw(self) -> None:
        """Waits for the function if it has begun, and otherwise keeps it from beginning."""
        with self._running:
            self._work.clear()
