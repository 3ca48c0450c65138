"""Spreads files over a Dask cluster, whose workers see the same paths as this machine."""

from __future__ import annotations

import dataclasses
import os
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from foveal.cli.running.jobs import Job
from foveal.cli.running.many import Failure, Success, outcomes_of
from foveal.cli.running.session import ModelSession, SessionRequest
from foveal.core.errors import FovealError

_CONNECTING_SECONDS = 10
_MOST_IN_FLIGHT = 2000
"""Enough jobs to keep any cluster busy, and few enough not to swamp its scheduler."""

_of_this_thread = threading.local()


def outcomes_on(
    scheduler: str, request: SessionRequest, jobs: Sequence[Job]
) -> Iterator[list[Success | Failure]]:
    """The outcomes of each job, run on the cluster, in the order of the jobs."""
    request, token = _absolute(_for_workers(request)), uuid.uuid4().hex
    with _connected(scheduler) as client:
        pending: deque[Any] = deque()
        for job in jobs:
            pending.append(client.submit(_work, _absolute(job), request, token, pure=False))
            if len(pending) == _MOST_IN_FLIGHT:
                yield _outcomes(pending.popleft())
        while pending:
            yield _outcomes(pending.popleft())


@contextmanager
def _connected(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ModuleNotFoundError:
        raise FovealError("--scheduler needs Dask; run `pip install distributed`") from None
    try:
        resolve_address(scheduler)  # A client that fails at this takes long to close.
        client = Client(scheduler, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FovealError(f"no Dask scheduler answers at {scheduler!r}: {error}") from None
    with client:
        if not client.nthreads():
            warnings.warn("the cluster has no workers; waiting for one to join", stacklevel=1)
        yield client


def _outcomes(future: Any) -> list[Success | Failure]:
    from distributed import KilledWorker

    try:
        outcomes: list[Success | Failure] = future.result()
    except KilledWorker:
        return [Failure("each worker that took it died")]
    except Exception as error:  # Whatever went wrong there is raised again here.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FovealError(f"on the cluster: {cause}") from None
    return outcomes


def _work(job: Job, request: SessionRequest, token: str) -> list[Success | Failure]:
    """Runs one job on a worker. Each of its threads keeps a session, as a model may have state."""
    if getattr(_of_this_thread, "token", None) != token:
        _of_this_thread.session = ModelSession(request)
        _of_this_thread.token = token
    return [
        Failure(each.cause.replace(repr(str(job.path)), repr(job.name)))
        if isinstance(each, Failure)
        else each
        for each in outcomes_of(job, _of_this_thread.session)
    ]


def _for_workers(request: SessionRequest) -> SessionRequest:
    """The request with one thread by default, as Dask has one for each core, and a full path."""
    loading = dataclasses.replace(request.loading, threads=request.loading.threads or 1)
    address = request.address
    if os.path.isfile(address):  # noqa: PTH113 (Path's own would raise for a long name.)
        address = str(Path(address).absolute())
    return dataclasses.replace(request, address=address, loading=loading)


def _absolute(given: Any) -> Any:
    """A dataclass with its paths made absolute, as workers have working folders of their own."""
    if isinstance(given, Path):
        return given.absolute()
    if not dataclasses.is_dataclass(given):
        return given
    kind: Any = type(given)
    return kind(**{name: _absolute(value) for name, value in vars(given).items()})
