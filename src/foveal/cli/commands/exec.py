"""`foveal exec`, as the help shows it. `main` starts most apps without coming here."""

from __future__ import annotations

from typing import Annotated

import typer

from foveal.cli.launching import launch, names_an_app


def exec(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="APP",
            help="A script, -m MODULE, -c CODE or an installed command, then its arguments.",
        ),
    ],
) -> None:
    """Run a Python app, with Foveal in place of ONNX Runtime and LiteRT.

    \b
    foveal exec app.py --its-own-flag
    foveal exec -m piper -m voice.onnx -f hello.wav -- Hello
    foveal exec yolo predict model=yolo.onnx source=photo.jpg

    The app needs no edit, and neither engine need be installed. The exit status is the app's.
    """
    if not names_an_app(arguments):
        raise typer.BadParameter(f"{arguments[0]!r} is not a script, a command, -m or -c")
    launch(arguments)
