"""`covgeo outliers`: score the rows of tables by their Mahalanobis distance."""

import os
import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from covgeo._findings import listening
from covgeo.cli._outputs import check_outputs, figure_file
from covgeo.cli._scheduler import SchedulerOption, connected
from covgeo.cli._shell import JsonFlag, print_json, print_table
from covgeo.cli._table_options import (
    DecimalOption,
    EncodingOption,
    ExcludeOption,
    HeaderOption,
    MissingOption,
    SheetOption,
    check_csv_name,
)


def command(
    tables: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[TABLE]...",
            help="CSV, TSV, xlsx, .npy, Parquet or a folder of it, or - for standard input. "
            "Without one, what is piped in, or else scikit-learn's wine data.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write every row's score to this CSV file, or to -."),
    ] = None,
    exclude: ExcludeOption = None,
    include: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Use a column that looks like an id.")
    ] = None,
    robust: Annotated[
        bool, Option("--robust", help="Withstand outliers in up to half of the rows.")
    ] = False,
    shrinkage: Annotated[
        str | None,
        Option(metavar="AMOUNT", help="From 0 to 1, oas or ledoit_wolf: for few rows a column."),
    ] = None,
    calibration: Annotated[
        str | None,
        Option(
            metavar="auto|held_out|gaussian",
            help="Measure the threshold on held-out rows, or assume that the rows are Gaussian.",
        ),
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(help="The share of normal rows to flag.  [default: 0.05]")
    ] = None,
    top: Annotated[int, Option(min=0, help="How many of the worst rows to print.")] = 10,
    save: Annotated[Path | None, Option(help="Save the fitted model to this file.")] = None,
    model: Annotated[Path | None, Option(help="Score with this saved model.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the rows to a PNG, JPEG, SVG or PDF.")] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 3 if anything is flagged or cannot be judged.")
    ] = False,
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the rows of a table that do not fit the others, and the column most to blame."""
    # Arrow's own allocator holds on to finished Parquet pages. Arrow reads this when pandas loads.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from covgeo._files import models
    from covgeo._files.atomic import identity, replacing
    from covgeo._files.results import write_columns
    from covgeo._files.streams import STANDARD, is_piped
    from covgeo._files.tables import Reading
    from covgeo._workflows.rows import demos, matching
    from covgeo._workflows.rows.report import Report
    from covgeo._workflows.rows.screening import Screening
    from covgeo.estimators._engine import Screen, screen_of

    reading, report = Reading(encoding, decimal, header, sheet, missing or ()), Report()
    tables = tables or ([STANDARD] if model != STANDARD and is_piped() else [])
    check_outputs([*tables, model], output, save, plot=plot)
    check_csv_name(output)
    if len({*map(identity, tables)}) < len(tables):
        raise ValueError("A table is named twice, so its rows would count twice.")
    if scheduler and (not tables or STANDARD in tables):
        raise ValueError("--scheduler needs tables that the workers can read.")
    calibration = calibration and calibration.lower().replace("-", "_")

    with ExitStack() as stack:
        stack.enter_context(listening(report.hear))
        tables = tables or [demos.wine(Path(stack.enter_context(tempfile.TemporaryDirectory())))]
        rate = {} if false_alarm_rate is None else {"false_alarm_rate": false_alarm_rate}
        if model:
            from covgeo.estimators import OutlierDetector

            detector = matching.saved(model, OutlierDetector, "--save").set_params(**rate)
            same = calibration in (None, detector.calibration, detector.calibration_)
            if shrinkage or include or save or not same or robust > detector.robust:
                raise ValueError(
                    "--model scores without fitting, so it cannot go with --robust, --shrinkage, "
                    "--calibration, --include or --save."
                )
            screen = screen_of(detector)
            sources = [matching.to_score(each, reading, detector, exclude or []) for each in tables]
        else:
            screen = Screen(
                robust,
                rate.get("false_alarm_rate", 0.05),
                _amount(shrinkage),
                calibration or "auto",
            )
            sources = matching.to_fit(tables, reading, include or [], exclude or [])
        client = stack.enter_context(connected(scheduler))
        job = Screening(screen, sources, report, client, top=top, draw=bool(plot))
        if not model:
            job.fit()
        if output:  # which stays a draft until all else has succeeded
            write_columns(stack.enter_context(replacing(output)), job.header, job.blocks())
        else:
            deque(job.blocks(), maxlen=0)
        if plot:
            with figure_file(plot, (11, 5)) as figure:
                job.draw(figure)
        if save:
            models.save(job.detector(), save)
    if as_json:
        print_json(job.summary())
    else:
        print(job.headline())
        if top:
            print()
            print_table(*job.table())
    if check and not report.is_clear:
        raise typer.Exit(3)


def _amount(shrinkage: str | None) -> float | str:
    try:
        return float(shrinkage or 0)
    except ValueError:
        return str(shrinkage)
