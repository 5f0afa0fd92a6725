"""How every command talks: results on stdout; progress, warnings and errors on stderr."""

import atexit
import functools
import gc
import io
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any, TextIO, TypeVar

import typer

from covgeo._files.streams import STANDARD

Item = TypeVar("Item")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# A terminal obeys these, and the last two ranges reverse the text around them.
_CONTROL = re.compile(r"[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Show bad input as one short message, and warnings without their source lines.

    What the command prints has its control characters escaped. If one of its options sends a file
    to `-`, that has stdout to itself, as `sys.stdout.buffer`, and what is printed goes to stderr.
    """

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        piped = any(str(arguments.get(name)) == str(STANDARD) for name in ("output", "save"))
        files = (
            _Terminal(sys.stdout) if sys.stdout.isatty() else getattr(sys.stdout, "buffer", None)
        )
        screen = _Terminal(sys.stderr if piped else sys.stdout, files)
        try:
            if piped and arguments.get("as_json"):
                raise ValueError("--json and - would share standard output. Name a file instead.")
            with _plain_messages(), _rare_collections(), redirect_stdout(screen):
                command(**arguments)
        except BrokenPipeError:
            raise  # as in `covgeo ... | head`, which typer ends quietly
        except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
            say(f"Error: {error}")
            raise typer.Exit(1) from None

    return run


class _Terminal(io.TextIOBase):
    def __init__(self, stream: TextIO, buffer: Any = None) -> None:
        self._stream, self.buffer = stream, buffer

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def write(self, text: str | bytes) -> int:
        if isinstance(text, bytes):  # a file that was sent to the terminal
            text = text.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return self._stream.write(_printable(text))

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """The stream is only borrowed."""


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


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


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing scikit-learn makes very many objects, which are no garbage.

    Going through them as they load, and again at exit, is much of a short command's time.
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def say(message: str) -> None:
    print(_printable(message), file=sys.stderr, flush=True)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar on a terminal, or one line in a log."""
    if not sys.stderr.isatty():
        say(description)
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    label = escape(_printable(description))
    return track(items, label, total, console=Console(stderr=True), transient=True)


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

    def line(cell: object) -> str:
        return _printable(str(cell)).replace("\n", r"\n")

    table = Table(*map(line, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(line, row))
    Console(markup=False, highlight=False, emoji=False, color_system=None, width=10_000).print(
        table
    )
