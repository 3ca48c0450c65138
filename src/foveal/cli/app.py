"""The subcommands, in the order that `--help` lists them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import foveal as fv
from foveal.cli.commands.bench import bench
from foveal.cli.commands.cache import cache
from foveal.cli.commands.compare import compare
from foveal.cli.commands.demo import demo
from foveal.cli.commands.doctor import doctor
from foveal.cli.commands.exec import exec
from foveal.cli.commands.explain import explain
from foveal.cli.commands.run import run
from foveal.cli.commands.tune import tune
from foveal.cli.flag_groups import with_flag_groups
from foveal.cli.status import Status
from foveal.cli.terminal import complain, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS = (
    demo,
    run,
    exec,
    bench,
    explain,
    compare,
    tune,
    doctor,
    cache,
)

for command in COMMANDS:
    app.command()(with_flag_groups(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"foveal {fv.__version__}")
        raise typer.Exit


@app.callback()
def foveal(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Runs neural networks as fused kernels, compiled for this machine's CPU or GPU."""


def run_command(arguments: Sequence[str] | None) -> None:
    """Runs a subcommand and exits. An error or a warning is one line on standard error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="foveal")
        except fv.FovealError as error:
            complain("error", error)
            raise SystemExit(Status.ERROR.value) from None
