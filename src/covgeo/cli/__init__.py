"""The command line. Each `_name.py` here with a `command` is `covgeo name`."""

from importlib import import_module
from importlib.util import find_spec

import typer

from covgeo.cli._shell import guarded

_COMMANDS = ["classify", "cluster", "distances", "outliers", "merge", "adapt", "inspect"]


def _application() -> typer.Typer:
    application = typer.Typer(
        help="Covariance geometry: classify, cluster, compare, flag, adapt and inspect.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in _COMMANDS:
        if not find_spec(f"covgeo.cli._{name}"):
            continue
        command = import_module(f"covgeo.cli._{name}").command
        if isinstance(command, typer.Typer):
            application.add_typer(command, name=name)
        else:
            application.command(name)(guarded(command))
    return application


def main() -> None:
    """Run `covgeo` on the arguments of this process."""
    _application()(prog_name="covgeo")
