"""Runs on files and frames by the thousand: each gets a line, and a bad one stops no other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from foveal.cli.inputs.file_kinds import FileKind, kind_of
from foveal.cli.inputs.reading import UnfittedImage
from foveal.cli.running.jobs import Job
from foveal.cli.running.report import show_setup
from foveal.cli.running.session import ModelSession, RunResult, Setup
from foveal.cli.running.writing import drawn, write_results, writing_archive
from foveal.cli.terminal import complain, say, say_json
from foveal.cli.video.frames import TimedFrame
from foveal.cli.video.reading import read_frames
from foveal.cli.video.writing import writing_frames
from foveal.core.drafts import drafting
from foveal.core.errors import InputError
from foveal.core.progress import progress_bar


@dataclass(frozen=True)
class Success:
    """All that is printed of a file or a frame, which is little enough to send anywhere."""

    brief: str
    record: dict[str, Any]
    seconds: float
    setup: Setup
    place: tuple[int, int | None] | None = None
    """A frame's number, and how many there are."""


@dataclass(frozen=True)
class Failure:
    """Why a file has no result."""

    cause: str


def outcomes_of(job: Job, session: ModelSession) -> Iterator[Success | Failure]:
    """The outcome of a file, or of each frame of a video. A model's state lasts for one file."""
    session.model.reset_state()
    try:
        if job.path.is_fifo():
            raise InputError(f"{job.name!r} is a pipe, not a file")
        if kind_of(job.path) is FileKind.VIDEO and len(session.inputs) == 1:
            yield from _results_of_video(job, session)
        else:
            run = session.run(sample := session.read([job.path]))
            write_results(job.writing, sample, run)
            yield _result(run, session)
    except InputError as error:
        yield Failure(str(error))
    except OSError as error:
        yield Failure(f"{job.name!r} cannot be read: {error.strerror}")
    except MemoryError:
        yield Failure("it needs more memory than there is")


def _results_of_video(job: Job, session: ModelSession) -> Iterator[Success]:
    draw, save = job.writing.draw, job.writing.save
    with ExitStack() as files:
        add_frame = draw and files.enter_context(
            writing_frames(files.enter_context(drafting(draw)))
        )
        add_arrays = save and files.enter_context(writing_archive(save))
        for frame in read_frames(job.path):
            run = session.run({session.inputs[0].name: UnfittedImage(frame.rgb)})
            if add_frame:
                add_frame(frame._replace(rgb=drawn(frame.rgb, run.finding)))
            if add_arrays:
                add_arrays({f"{frame.number}/{name}": each for name, each in run.outputs.items()})
            yield _result(run, session, frame)


def _result(run: RunResult, session: ModelSession, frame: TimedFrame | None = None) -> Success:
    is_quiet = session.request.viewing.is_quiet
    brief, record = ("", {}) if is_quiet else (run.finding.brief(), run.finding.record())
    if not frame:
        return Success(brief, record, run.seconds, run.setup)
    record = {"frame": frame.number, "time": frame.seconds, **record}
    brief = brief and f"frame {frame.number}, {frame.seconds:.2f} s: {brief}"
    return Success(brief, record, run.seconds, run.setup, (frame.number, frame.total))


def report_on(
    jobs: list[Job], outcomes: Iterable[Iterable[Success | Failure]], as_json: bool
) -> int:
    """Prints the outcomes of each job as they come, and tells how many jobs failed."""
    failures, seconds, setup = 0, [], None
    with progress_bar("Running") as update:
        update(0, len(jobs))
        for done, (job, of_job) in enumerate(zip(jobs, outcomes, strict=True), 1):
            for outcome in of_job:
                _show(job, outcome, as_json)
                if isinstance(outcome, Failure):
                    failures += 1
                    continue
                seconds.append(outcome.seconds)
                setup = setup or outcome.setup
                if outcome.place and len(jobs) == 1:
                    update(*outcome.place)
            update(done, len(jobs))
    if setup and not as_json:
        say()
        show_setup(setup, seconds)
        say(f"Files     {len(jobs) - failures} done, {failures} failed")
    return failures


def _show(job: Job, outcome: Success | Failure, as_json: bool) -> None:
    match outcome:
        case Failure(cause) if as_json:
            say_json({"file": job.name, "error": cause})
        case Failure(cause):
            complain("error", cause if repr(job.name) in cause else f"{job.name}: {cause}")
        case Success() if as_json:
            say_json({"file": job.name, **outcome.record, "seconds": outcome.seconds})
        case Success(brief) if brief:
            say(f"{job.name}: {brief}")
