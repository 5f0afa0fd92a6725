"""`covgeo monitor`: learn a process from its normal rows, then raise alarms on later ones."""

import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from covgeo._files.streams import STANDARD, is_piped
from covgeo._findings import listening
from covgeo.cli._outputs import check_outputs, figure_file
from covgeo.cli._shell import JsonFlag, guarded, print_json, print_table, say
from covgeo.cli._table_options import (
    DecimalOption,
    EncodingOption,
    ExcludeOption,
    HeaderOption,
    MissingOption,
    SheetOption,
    check_csv_name,
)

command = typer.Typer()

ByOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The modes, if not in the same column as in fit.")
]
TimeOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The rows' times, if they are not found.")
]
IgnoreOption = Annotated[
    list[str] | None, Option(metavar="MODE", help="A mode that is not judged. Can be repeated.")
]
HoldOffOption = Annotated[
    int | None,
    Option(min=0, metavar="ROWS", help="The rows to ignore after such a mode.  [default: 10]"),
]


@command.callback(invoke_without_command=True)
def _alone(context: typer.Context) -> None:
    """Watch sensor rows in time order. On its own, it runs on a simulated plant."""
    if context.invoked_subcommand is None:
        score()
        say("For your own tables, see: covgeo monitor --help")


@command.command()
@guarded
def fit(
    tables: Annotated[
        list[Path] | None,
        Argument(
            metavar="[NORMAL]...",
            help="Tables of normal operation in time order, or - for standard input. Without one, "
            "what is piped in, or else a simulated plant.",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Fit a model for each operating mode in it.")
    ] = None,
    false_alarm_rate: Annotated[
        float, Option(help="The share of normal rows that may raise an alarm.")
    ] = 0.01,
    lags: Annotated[int, Option(min=0, help="How many earlier rows are judged with a row.")] = 2,
    smoothing: Annotated[
        float | None, Option(help="Average the scores, for weak lasting faults. Try 0.1.")
    ] = None,
    ignore: IgnoreOption = None,
    hold_off: HoldOffOption = None,
    time: TimeOption = None,
    exclude: ExcludeOption = None,
    include: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Use a column that looks like an id.")
    ] = None,
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn normal operation, and a threshold from held-out blocks of it."""
    from covgeo._files import models
    from covgeo._files.atomic import identity
    from covgeo._files.tables import Reading
    from covgeo._workflows.rows import demos, matching, normal_runs
    from covgeo._workflows.rows.report import Report
    from covgeo.estimators import ProcessMonitor

    reading, report = Reading(encoding, decimal, header, sheet, missing or ()), Report()
    tables = tables or ([STANDARD] if is_piped() else [])
    check_outputs(tables, output)
    if len({*map(identity, tables)}) < len(tables):
        raise ValueError("A table is named twice, so its rows would vouch for themselves.")
    monitor = ProcessMonitor(false_alarm_rate, lags=lags, smoothing=smoothing)
    _adjust(monitor, ignore, hold_off=hold_off)
    with tempfile.TemporaryDirectory() as folder, listening(report.hear):
        tables = tables or [demos.plant(Path(folder), faulty=False)]
        sources = matching.to_fit(tables, reading, include or [], _with(by, exclude), time or True)
        summary = normal_runs.fit(monitor, sources, report, by, include or [])
    if output:
        models.save(monitor, output)
    if as_json:
        print_json(summary | {"model": output})
        return
    modes = f", in the modes {', '.join(summary['modes'])}" if by else ""
    print(f"Fitted {summary['rows']:,} rows of {len(summary['used'])} column(s){modes}.")
    print(f"Saved the model to {output}." if output else "To keep the model, give -o MODEL.")


@command.command()
@guarded
def score(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="What fit wrote. Without it, a simulated plant's model."),
    ] = None,
    table: Annotated[
        Path | None,
        Argument(
            metavar="[TABLE]",
            help="Later rows in time order, or - to score standard input as it arrives. Without "
            "it, what is piped in, or else a simulated plant.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Write every row's score to this CSV file, or to - (the default for live rows).",
        ),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", help="Wait for more rows at the file's end, until Ctrl-C.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Exit with 3 if anything is flagged or cannot be judged.")
    ] = False,
    plot: Annotated[
        Path | None, Option(help="Draw the control chart to a PNG, JPEG, SVG or PDF.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(help="Another rate than the one that was saved.")
    ] = None,
    by: ByOption = None,
    ignore: IgnoreOption = None,
    hold_off: HoldOffOption = None,
    time: TimeOption = None,
    exclude: ExcludeOption = None,
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score later rows, and print the episodes of alarms with the columns most to blame."""
    from covgeo._files.atomic import replacing
    from covgeo._files.journal import Journal
    from covgeo._files.logs import is_live
    from covgeo._files.results import write_columns
    from covgeo._files.tables import Reading
    from covgeo._workflows.rows import demos, matching, monitoring, normal_runs
    from covgeo._workflows.rows.report import Report
    from covgeo.estimators import ProcessMonitor

    reading, report = Reading(encoding, decimal, header, sheet, missing or ()), Report()
    table = table or (STANDARD if model not in (None, STANDARD) and is_piped() else None)
    check_outputs([model, table], output, plot=plot)
    check_csv_name(output)
    if (follow and not table) or model == table == STANDARD:
        raise ValueError("Name the model and the table: covgeo monitor score MODEL TABLE")
    piped = follow or table == STANDARD or bool(table and table.is_fifo())
    output = output or (STANDARD if piped and not as_json else None)
    tell = say if output == STANDARD or as_json else lambda line: print(line, flush=True)

    with ExitStack() as stack:
        stack.enter_context(listening(report.hear))
        if not (model and table):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if model:
            monitor = matching.saved(model, ProcessMonitor, "`covgeo monitor fit`")
        else:
            normal = matching.to_fit([demos.plant(folder, faulty=False)], Reading(), [], [], True)
            normal_runs.fit(monitor := ProcessMonitor(), normal, Report(), None, [])
        _adjust(monitor, ignore, hold_off=hold_off, false_alarm_rate=false_alarm_rate)
        table, by = table or demos.plant(folder, faulty=True), monitoring.mode_column(monitor, by)
        journal = None
        if follow or is_live(table):
            identity = monitoring.fingerprint(monitor)
            journal = stack.enter_context(Journal(output, follow=follow, model=identity))
        options = {"timed": time or True, "log": journal and journal.log(table)}
        source = matching.to_score(table, reading, monitor, _with(by, exclude), **options)
        keep, announce = not journal or as_json, tell if journal else None
        job = monitoring.Monitoring(
            monitor, source, report, by, announce, keep=keep, draw=bool(plot)
        )
        if journal:
            job.follow(journal)
        elif output:  # which stays a draft until all else has succeeded
            blocks = (columns for _, columns in job.blocks())
            write_columns(stack.enter_context(replacing(output)), job.header, blocks)
        else:
            deque(job.blocks(), maxlen=0)
        job.finish()
        if plot and job.trace and report.rows:
            with figure_file(plot, (11, 6)) as figure:
                job.trace.draw(figure, job.headline())
    if as_json:
        print_json(job.summary())
    else:
        tell(job.headline())
        if report.flagged and not journal:
            print()
            print_table(*job.table())
    if check and not report.is_clear:
        raise typer.Exit(3)


@command.command()
@guarded
def accept(
    model: Annotated[Path, Argument(metavar="MODEL", help="What fit wrote.")],
    table: Annotated[Path, Argument(metavar="TABLE", help="Recent rows, at the new level.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The new model file to write.")
    ],
    by: ByOption = None,
    time: TimeOption = None,
    exclude: ExcludeOption = None,
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    missing: MissingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Take the level of a table's last day for normal, which ends its offsets."""
    from covgeo._files import models
    from covgeo._files.tables import Reading
    from covgeo._workflows.rows import matching, monitoring, normal_runs
    from covgeo._workflows.rows.report import Report
    from covgeo.estimators import ProcessMonitor

    reading = Reading(encoding, decimal, header, sheet, missing or ())
    check_outputs([model, table], output)
    monitor = matching.saved(model, ProcessMonitor, "`covgeo monitor fit`")
    by = monitoring.mode_column(monitor, by)
    with listening(Report().hear):
        source = matching.to_score(table, reading, monitor, _with(by, exclude), timed=time or True)
        levels = normal_runs.accept(monitor, source, by)
    models.save(monitor, output)
    if as_json:
        print_json({"levels": levels, "model": output})
        return
    rows = [[e["mode"], e["column"], f"{e['from']:.5g}", f"{e['to']:.5g}"] for e in levels]
    print_table(["mode", "column", "from", "to"][not by :], [row[not by :] for row in rows])
    print(f"\nSaved the model to {output}.")


def _adjust(monitor: Any, ignore: list[str] | None, **settings: object) -> None:
    from covgeo.estimators._engine import ignored_modes

    given = {name: value for name, value in settings.items() if value is not None}
    monitor.set_params(ignore=[*ignored_modes(monitor), *(ignore or ())], **given)


def _with(by: str | None, exclude: list[str] | None) -> list[str]:
    return [*(exclude or ()), *([by] if by else ())]
