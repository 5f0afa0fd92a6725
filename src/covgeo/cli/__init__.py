"""The command line. Each `_name.py` here with a `command` is `covgeo name`."""

import io
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from covgeo import __version__
from covgeo.cli._shell import guarded

_COMMANDS = [
    "classify",
    "decode",
    "cluster",
    "distances",
    "outliers",
    "monitor",
    "merge",
    "adapt",
    "inspect",
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"covgeo {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """What can stand before a command."""


def _application() -> typer.Typer:
    application = typer.Typer(
        help="Covariance geometry: classify, decode, cluster, flag, monitor, adapt and inspect.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in _COMMANDS:
        command = import_module(f"covgeo.cli._{name}").command
        if isinstance(command, typer.Typer):
            application.add_typer(command, name=name)
        else:
            application.command(name, cls=getattr(command, "parser", None))(guarded(command))
    return application


def main() -> None:
    """Run `covgeo` on the arguments of this process."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    # A service manager's stop must end a command as Ctrl-C does, with its summary and no drafts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _application()(prog_name="covgeo")
