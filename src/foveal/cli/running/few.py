"""Runs on inputs that are given one by one, with a full report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from foveal.cli.inputs.file_kinds import FileKind, kind_of
from foveal.cli.inputs.text_tensors import as_text
from foveal.cli.running.findings.evidence import Finding
from foveal.cli.running.findings.tensors import record_of, type_of
from foveal.cli.running.flags import OutputView, SingleRunFlags, WriteFlags
from foveal.cli.running.report import setup_record, show_finding, show_setup
from foveal.cli.running.session import ModelSession, RunResult, Sample, picture_in
from foveal.cli.running.writing import check_suffixes, write_results
from foveal.cli.status import FlagError, Status
from foveal.cli.terminal import complain, say, say_json
from foveal.cli.tuning import tune_first
from foveal.core.drafts import drafting

if TYPE_CHECKING:  # These bring the compiler with them.
    from foveal.runtime.reports.profile import Profile
    from foveal.tools.layers import LayerResult


class _Details(NamedTuple):
    """What the flags ask to have printed of a run."""

    layers: list[LayerResult]
    finding: Finding | None
    profile: Profile | None


def run_few(
    session: ModelSession,
    files: Sequence[Path],
    single_run: SingleRunFlags,
    writing: WriteFlags,
    as_json: bool,
) -> Status:
    """Runs a session on these files and reports in full.

    The runs take the sets of input files in turn, and likewise the sets of output files.
    """
    check_suffixes(writing, is_video=False)
    input_sets = _sets_of_inputs(files, len(session.inputs))
    output_sets = _sets_of_outputs(single_run.output_files, len(session.outputs))
    samples = [
        session.read(each, FileKind.TEXT if single_run.data else FileKind.IMAGE)
        for each in input_sets
    ]
    if writing.draw and not all(map(picture_in, samples)):
        raise FlagError("--draw needs an image or a video to draw on")
    if single_run.tuning_level:
        tune_first(session.model, session.tensors_for(samples[0]), single_run.tuning_level)
    viewing, count, seconds = session.request.viewing, single_run.iterations or len(samples), []
    for number in range(count):
        sample, is_last = samples[number % len(samples)], number == count - 1
        run = session.run(sample)
        seconds.append(run.seconds)
        if number >= count - len(output_sets) and output_sets:
            _write_texts(output_sets[number % len(output_sets)], run)
        if is_last:
            write_results(writing, sample, run)
        # The same input again would only repeat its report.
        is_news = is_last or len(samples) > 1
        details = _Details(
            _layers(session, sample) if single_run.shows_layers and is_news else [],
            None if viewing.is_quiet else run.finding,
            session.model.profile(*session.tensors_for(sample))
            if single_run.shows_profile and is_last
            else None,
        )
        if as_json:
            say_json(_record(input_sets[number % len(samples)], run, details))
        elif is_news or viewing.view is OutputView.VALUES:
            _show(details)
    if not as_json:
        show_setup(run.setup, seconds)
    return _verdict(max(seconds), single_run.most_milliseconds / 1000)


def _sets_of_inputs(files: Sequence[Path], inputs: int) -> list[Sequence[Path]]:
    """The files of each run. With no files there is one run, on generated data."""
    size = 1 if all(kind_of(path) is FileKind.ARCHIVE for path in files) else inputs
    if not files or not size or len(files) % size:
        return [files]
    return [files[start : start + size] for start in range(0, len(files), size)]


def _sets_of_outputs(files: Sequence[Path], outputs: int) -> list[Sequence[Path]]:
    if len(files) % outputs:
        raise FlagError(f"-w names {len(files)} file(s) for {outputs} outputs; -o chooses fewer")
    return [files[start : start + outputs] for start in range(0, len(files), outputs)]


def _write_texts(paths: Sequence[Path], run: RunResult) -> None:
    for path, (name, array) in zip(paths, run.outputs.items(), strict=True):
        with drafting(path) as draft:
            draft.write_text(as_text(name, array) + "\n", encoding="utf-8")


def _layers(session: ModelSession, sample: Sample) -> list[LayerResult]:
    from foveal.tools.layers import LayerProbe

    return LayerProbe(session.model, session.tensors_for(sample)).results()


def _show(details: _Details) -> None:
    for each in details.layers:
        say(as_text(f"{each.layer}, {type_of(each.array)}", each.array))
    if details.finding:
        show_finding(details.finding)
    if details.profile:
        for line in (*repr(details.profile).splitlines(), ""):
            say(line)


def _record(files: Sequence[Path], run: RunResult, details: _Details) -> dict[str, Any]:
    record: dict[str, Any] = {"file": files[0]} if len(files) == 1 else {"files": files}
    record |= details.finding.record() if details.finding else {}
    record |= {"seconds": run.seconds, **setup_record(run.setup)}
    if details.layers:
        record["layers"] = [
            {"layer": each.layer, **record_of(each.tensor, each.array, in_full=True)}
            for each in details.layers
        ]
    if details.profile:
        fields = ("backend", "operators", "results", "seconds", "flops", "bytes")
        record["kernels"] = [{f: getattr(k, f) for f in fields} for k in details.profile.kernels]
    return record


def _verdict(slowest: float, allowed: float) -> Status:
    if 0 < allowed < slowest:
        complain("error", f"a run took {slowest * 1000:.3f} ms, and -r allows {allowed * 1000:g}")
        return Status.CHECK_FAILED
    return Status.SUCCESS
