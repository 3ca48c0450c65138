"""The subcommands, in the order that `--help` lists them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import typing
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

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


def _with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: each dataclass of flags becomes a parameter per field."""
    own = _parameters(command)
    groups = {
        name: _parameters(parameter.annotation)
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def call(**given: Any) -> None:
        filled = {
            name: own[name].annotation(**{field: given.pop(field) for field in fields})
            for name, fields in groups.items()
        }
        command(**filled, **given)

    flat = [each for name in own for each in groups.get(name, {name: own[name]}).values()]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


def _parameters(subject: Any) -> dict[str, inspect.Parameter]:
    types = typing.get_type_hints(subject, include_extras=True)
    return {
        name: parameter.replace(annotation=types[name], kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(subject).parameters.items()
    }


for command in COMMANDS:
    app.command()(_with_flag_groups(command))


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
