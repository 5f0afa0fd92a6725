"""The options that `classify`, `cluster` and `distances` share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

_FILES = (
    "Files to pool: .npz or .mat with 'covs' (N, n, n) or 'epochs' (N, channels, times), 'labels' "
    "and perhaps 'groups'; recordings that MNE reads, XDF or CSV; or - for standard input."
)
Data = Annotated[list[Path], typer.Argument(metavar="DATA", help=_FILES)]
OptionalData = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[DATA]", help=f"{_FILES} Default: handwritten digits."),
]
MetricOption = Annotated[str, Option(help="The metric, such as airm or log_euclidean.")]
SeedOption = Annotated[int, Option(min=0, help="The seed of the random choices.")]
PlotOption = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the data in this .png, .svg or .pdf.")
]
ArrayOption = Annotated[
    str | None, Option(metavar="NAME", help="The array of matrices or epochs in the file.")
]
LabelsOption = Annotated[str | None, Option(metavar="NAME", help="The array of classes.")]
AxesOption = Annotated[
    str | None, Option(metavar="A,B,C", help="The array's axes, as in times,channels,trials.")
]
ChannelOption = Annotated[
    list[str] | None,
    Option(metavar="A,B,...", help="The channels to use. Default: those that record the brain."),
]
RateOption = Annotated[
    float | None, Option(min=1e-9, metavar="HZ", help="The sampling rate, if the file lacks it.")
]
StreamOption = Annotated[
    str | None, Option(metavar="NAME", help="The stream to use, of several in an XDF file.")
]


def _pair(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split())
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not two numbers, such as 8 32.") from None
    return low, high


def _loading(
    array: ArrayOption = None,
    labels: LabelsOption = None,
    axes: AxesOption = None,
    event: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="An event that is a class. Repeat for each. Omit to list them."
        ),
    ] = None,
    band: Annotated[
        list[str] | None,
        Option(
            metavar="LOW HIGH", parser=_pair, help="Band-pass, in Hz. Repeat for a filter bank."
        ),
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="START END", help="The part of each trial, in seconds after its event."),
    ] = None,
    estimator: Annotated[
        str | None,
        Option(
            help="For epochs: sample, unbiased, ledoit_wolf or oas. "
            "Default: sample, or oas where that is singular."
        ),
    ] = None,
    regularize: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add this share of each variance to it, such as 1e-4."),
    ] = None,
    project: Annotated[
        bool,
        Option("--project", help="Drop the directions that all epochs lost, even if shrinking."),
    ] = False,
    channel: ChannelOption = None,
    rate: RateOption = None,
    stream: StreamOption = None,
) -> None:
    """Only a signature: the keywords of `load_trials`."""


class _WithBands(TyperCommand):
    """Typer has no repeatable option of two values, so those of --band are joined into one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--band"] and len(joined[-1].split()) == 1:
                joined[-1] += f" {word}"
            else:
                joined += word.split("=", 1) if word.startswith("--band=") else [word]
        return super().parse_args(ctx, joined)


def loads_trials(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options of `_loading` in the place of a command's `**loading`."""
    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(_loading).parameters.values()]
    vars(command).update(__signature__=inspect.Signature(parameters), parser=_WithBands)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
