"""`foveal explain`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal.cli.addresses import files_of
from foveal.cli.destinations import protect
from foveal.cli.flags import SWITCH, InputFiles, Json, LoadFlags, ModelAddress, Shapes
from foveal.cli.inputs.reading import inputs_for
from foveal.cli.terminal import say, say_json
from foveal.core.drafts import drafting


def explain(
    address: ModelAddress,
    loading: LoadFlags,
    files: InputFiles = None,
    shapes: Shapes = None,
    profile: Annotated[
        bool,
        typer.Option(
            "--profile", metavar=SWITCH, help="Time each kernel, against its device's peaks."
        ),
    ] = False,
    source: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Print the source of kernel N instead.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the graph, sources and times as one web page."),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the times as a Perfetto trace.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the kernels that a model becomes: what is fused, where it runs, and what was refused.

    The plan alone compiles nothing. --profile, --html and --trace also run and time each kernel.
    """
    from foveal.tools import explanation, page, perfetto

    renderers = (html, page.as_page), (trace, perfetto.as_trace)
    wanted = [(path, render) for path, render in renderers if path]
    protect([*files_of(address), loading.programs, *(files or ())], [html, trace])
    model = loading.load(address)
    inputs, timed = inputs_for(model, address, files, shapes), profile or bool(wanted)
    found = explanation.explain(model, *inputs, title=Path(address).name, timed=timed)
    kernels = found.plan.kernels
    if source and source > len(kernels):
        raise fv.InputError(f"there is no kernel {source}; the plan has {len(kernels)}")
    for path, render in wanted:
        with drafting(path) as draft:
            draft.write_text(render(found), "utf-8", newline="\n")

    if as_json:
        code = {"source": kernels[source - 1].source} if source else {}
        say_json({**found.as_record(), **code})
    elif source:
        print(kernels[source - 1].source)
    else:
        tables = [found.profile, *found.plan.remarks] if profile else [found.plan]
        for line in "\n".join(map(str, tables)).split("\n"):
            say(line)
        if wanted:
            say()
            say(f"Wrote {' and '.join(str(path) for path, _ in wanted)}")
