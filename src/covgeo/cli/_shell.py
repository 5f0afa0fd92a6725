"""How every command talks: results on stdout; progress, warnings and errors on stderr."""

import functools
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import typer

Item = TypeVar("Item")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Show bad input as one short message, and warnings without their source lines."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with _plain_messages():
                command(**arguments)
        except BrokenPipeError:
            raise  # as in `covgeo ... | head`, which typer ends quietly
        except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
            say(f"Error: {error}")
            raise typer.Exit(1) from None

    return run


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _plain_messages() -> Iterator[None]:
    log, handler = logging.getLogger("covgeo"), _Say()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar on a terminal, or one line in a log."""
    if not sys.stderr.isatty():
        say(description)
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(description), total, console=Console(stderr=True), transient=True)


def print_json(result: Any) -> None:
    """NumPy values become plain numbers and lists, and paths become text."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    print(json.dumps(result, indent=2, default=plain, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are shown as they are: never read as markup, and never cut to fit."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
