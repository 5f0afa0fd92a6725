"""`covgeo outliers`: score the rows of tables by their Mahalanobis distance."""

import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from covgeo.cli._scheduler import SchedulerOption, connected
from covgeo.cli._shell import JsonFlag, print_json, say

if TYPE_CHECKING:
    from covgeo._files.screening import Part
    from covgeo._files.tables import Reading


def command(
    tables: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[TABLE]...",
            help="CSV, TSV, xlsx, Parquet or .npy. Without one, scikit-learn's wine data.",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write every row's score to this CSV file.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave out a column. Can be repeated.")
    ] = None,
    include: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Use a column that looks like an id.")
    ] = None,
    robust: Annotated[
        bool, Option("--robust", help="Fit so that outliers cannot hide one another.")
    ] = False,
    shrinkage: Annotated[
        str | None,
        Option(metavar="AMOUNT", help="From 0 to 1, oas or ledoit_wolf: for few rows a column."),
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(help="The share of Gaussian rows to flag.  [default: 0.05]")
    ] = None,
    top: Annotated[int, Option(min=0, help="How many of the worst rows to print.")] = 10,
    save: Annotated[Path | None, Option(help="Save the fitted model to this file.")] = None,
    model: Annotated[Path | None, Option(help="Score with this saved model.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the rows to a PNG, SVG or PDF file.")] = None,
    header: Annotated[
        int | None, Option(min=0, metavar="LINE", help="The header's line, or 0 for no header.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None,
    encoding: Annotated[str | None, Option(help="The text encoding, such as cp1251.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the rows of a table that do not fit the others, and the column most to blame."""
    from covgeo._files import models, screening
    from covgeo._files.atomic import replacing
    from covgeo._files.tables import Reading, write_csv
    from covgeo.cli._outlier_report import Report
    from covgeo.estimators._outliers import OutlierDetector

    reading = Reading(encoding, decimal, header, sheet)
    _check_paths([*(tables or []), model], output, save, plot)
    if model:
        detector = _saved_detector(model, robust, shrinkage, include, save)
    else:
        detector = OutlierDetector(robust, shrinkage=_amount(shrinkage))
    if false_alarm_rate is not None:
        detector.set_params(false_alarm_rate=false_alarm_rate)
    if scheduler and not tables:
        raise ValueError("--scheduler needs tables that the workers can read.")

    with ExitStack() as stack:
        drafts = {
            path: stack.enter_context(replacing(path)) for path in (output, save, plot) if path
        }
        if not tables:
            tables = [_wine(Path(stack.enter_context(tempfile.TemporaryDirectory())))]
        names = screening.names_of(detector) if model else None
        parts = _parts(tables, reading, names, include or [], exclude or [])
        if plot and len(parts[0].features) < 2:
            raise ValueError("--plot needs at least two columns of numbers.")
        report = Report(parts, detector.false_alarm_rate, top, keep_sample=plot is not None)
        report.say_columns()
        client = stack.enter_context(connected(scheduler))
        if not model:
            detector = screening.fit(detector, parts, client)
        rows = report.rows(screening.score(detector, parts, client, training=not model))
        if output:
            write_csv(drafts[output], report.header, rows)
        else:
            deque(rows, maxlen=0)
        report.say_problems()
        if save:
            models.save(detector, drafts[save])
        if plot:
            report.draw(detector, drafts[plot])
    if as_json:
        print_json(report.summary())
    else:
        report.print_worst()


def _check_paths(
    inputs: Sequence[Path | None], output: Path | None, save: Path | None, plot: Path | None
) -> None:
    seen = set()
    for path in filter(None, [*inputs, output, save, plot]):
        if path.resolve() in seen:
            raise ValueError(f"{path} is named twice. Each input and output needs its own file.")
        seen.add(path.resolve())
    if output and output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".npy", ".tsv", ".json"):
        raise ValueError(f"Scores are written as CSV. Try -o {output.with_suffix('.csv')}")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot writes PNG, SVG or PDF. Try --plot {plot.with_suffix('.png')}")


def _amount(shrinkage: str | None) -> float | str:
    try:
        return float(shrinkage or 0)
    except ValueError:
        return str(shrinkage)


def _saved_detector(path: Path, robust: bool, *fitting_options: object) -> Any:
    from covgeo._files.models import load
    from covgeo.estimators._outliers import OutlierDetector

    detector = load(path)
    if not isinstance(detector, OutlierDetector):
        raise ValueError(
            f"{path} holds {type(detector).__name__}. --model takes what --save wrote, "
            "or any saved OutlierDetector."
        )
    if any(fitting_options) or (robust and not detector.robust):
        raise ValueError(
            "--model scores without fitting, so it cannot go with --robust, --shrinkage, "
            "--include or --save."
        )
    return detector


def _parts(
    paths: Sequence[Path],
    reading: "Reading",
    names: list[str] | None,
    include: list[str],
    exclude: list[str],
) -> list["Part"]:
    """The features are the model's `names`, or else those of the first table."""
    from covgeo._files.screening import check_width, chosen_features, matched, part_of
    from covgeo._files.tables import Table

    parts = []
    for path in paths:
        table = Table(path, reading, check_width if names is None else None)
        if names is None:
            names = chosen_features(table, include, exclude)
            parts.append(part_of(table, names))
        else:
            parts.append(matched(table, names, exclude))
    return parts


def _wine(folder: Path) -> Path:
    from sklearn.datasets import load_wine

    say("No table was given, so this is scikit-learn's wine data.")
    wine = load_wine(as_frame=True)
    table = wine.data.assign(cultivar=wine.target_names[wine.target])
    table.to_csv(folder / "wine.csv", index=False)
    return folder / "wine.csv"
