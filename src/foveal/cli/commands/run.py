"""`foveal run`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.addresses import files_of
from foveal.cli.destinations import protect
from foveal.cli.flags import MODEL_HELP, Json, LoadFlags, Shapes
from foveal.cli.running.cluster import outcomes_on
from foveal.cli.running.few import run_few
from foveal.cli.running.flags import (
    AliasFlags,
    InputFlags,
    OutputView,
    SingleRunFlags,
    ViewFlags,
    WriteFlags,
)
from foveal.cli.running.jobs import Job, are_many, is_lone, jobs_for
from foveal.cli.running.many import outcomes_of, report_on
from foveal.cli.running.session import ModelSession, SessionRequest
from foveal.cli.status import Status
from foveal.cli.tuning import tuning_results_in


def run(
    address: Annotated[str | None, typer.Argument(metavar="MODEL", help=MODEL_HELP)] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT",
            readable=False,
            help="Images, videos, folders, or .npy, .npz or text tensors. By default, generated.",
        ),
    ] = None,
    *,
    loading: LoadFlags,
    shapes: Shapes = None,
    as_json: Json = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the files over a Dask cluster.")
    ] = None,
    feeding: InputFlags,
    viewing: ViewFlags,
    writing: WriteFlags,
    aliases: AliasFlags,
    single_run: SingleRunFlags,
) -> None:
    """Run a model, and show the classes, objects or segments that it finds, or else its outputs.

    \b
    foveal run mobilenet_v2 photo.jpg
    foveal run ssd.tflite clip.mp4 --draw boxes.mp4
    foveal run net.onnx photos/ --json
    foveal run -m net.tflite -c CpuAcc -d input.txt -w output.txt

    It exits with 1 after an error, 3 if some of many files failed, and 4 if -r is exceeded.
    """
    paths = inputs or []
    if aliases.model_path:
        address, paths = aliases.model_path, [Path(address), *paths] if address else []
    if not address:
        raise typer.BadParameter("name one, first or with -m", param_hint="MODEL")
    if paths and single_run.data:
        raise typer.BadParameter("give the inputs as INPUT or with -d, not both")
    if not (viewing.view or paths or writing.draw):
        # Generated data shows nothing, and ExecuteNetwork's users expect every value.
        usual = (
            OutputView.VALUES
            if aliases.model_path
            else None
            if single_run.data
            else OutputView.SUMMARY
        )
        viewing = dataclasses.replace(viewing, view=usual)
    loading, saved_programs = aliases.applied_to(loading)
    request = SessionRequest(address, loading, shapes, feeding, viewing)
    read = [*files_of(address), viewing.labels, loading.programs]
    written = [aliases.tuning_path, saved_programs]
    if scheduler and any(written):
        raise typer.BadParameter(
            "--scheduler takes neither --tuning-path nor --save-cached-network"
        )
    with tuning_results_in(aliases.tuning_path, adding=single_run.tuning_level > 0):
        session = None if scheduler else ModelSession(request)
        if session and not are_many(paths, len(session.inputs)):
            files = paths or single_run.data_files
            protect([*read, *files], [*written, *writing.paths, *single_run.output_files])
            status = run_few(session, files, single_run, writing, as_json)
        else:
            jobs = _jobs(paths, writing, single_run)
            written += [path for job in jobs for path in job.writing.paths]
            protect([*read, *(job.path for job in jobs)], written)
            outcomes = (
                (outcomes_of(job, session) for job in jobs)
                if session
                else outcomes_on(str(scheduler), request, jobs)
            )
            failed = Status.ERROR if is_lone(paths) else Status.SOME_FILES_FAILED
            status = failed if report_on(jobs, outcomes, as_json) else Status.SUCCESS
        if session and saved_programs:
            session.model.save_programs(saved_programs)
    raise typer.Exit(status.value)


def _jobs(paths: list[Path], writing: WriteFlags, single_run: SingleRunFlags) -> list[Job]:
    if single_run != SingleRunFlags() or not paths:
        raise typer.BadParameter(
            "many files, videos and --scheduler need an INPUT, "
            "and take none of -d, -w, -I, -r, -p, -e and --tuning-level"
        )
    return jobs_for(paths, writing)
