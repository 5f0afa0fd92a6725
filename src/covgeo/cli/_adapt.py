"""`covgeo adapt`: label a target domain from the best of some labelled sources."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from covgeo.cli._outputs import check_outputs, figure_file
from covgeo.cli._shell import JsonFlag, print_json, say
from covgeo.cli._table_options import (
    DecimalOption,
    EncodingOption,
    ExcludeOption,
    HeaderOption,
    SheetOption,
    check_csv_name,
)


class Scale(StrEnum):
    SHARED = "shared"
    EACH = "each"
    NONE = "none"


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE...",
            help="Labelled rows: CSV, TSV, xlsx, Parquet or .npy, or .npz or .mat with X and y.",
        ),
    ],
    target: Annotated[
        Path, Option(help="The rows to label. Any classes that it has serve only to score.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the predictions to this CSV file.")
    ] = None,
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The class, if not named label, class, category or y."),
    ] = None,
    exclude: ExcludeOption = None,
    components: Annotated[
        int | None, Option(min=1, help="The dimension of the subspaces. Usually 20.")
    ] = None,
    proportions: Annotated[
        bool, Option("--proportions", help="First divide each row by its sum: for histograms.")
    ] = False,
    scale: Annotated[
        Scale,
        Option(
            help="shared: one unit spread for each column. each: standardise each domain on its "
            "own. none: for features in one unit, such as pixels."
        ),
    ] = Scale.SHARED,
    plot: Annotated[
        Path | None, Option(help="Draw both domains and their angles to a PNG, JPEG, SVG or PDF.")
    ] = None,
    header: HeaderOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Label the rows of a new camera, site or batch from labelled rows of another."""
    from covgeo._files.domains import read_domain
    from covgeo._files.results import write_csv
    from covgeo._files.tables import Reading
    from covgeo.cli._adaptation import Adaptation, as_proportions

    check_outputs([*sources, target], output, plot=plot)
    check_csv_name(output)
    reading = Reading(encoding, decimal, header, sheet)
    first = read_domain(sources[0], label, exclude or [], reading, like=None)
    domains = [first] + [
        read_domain(path, label, exclude or [], reading, like=first)
        for path in [*sources[1:], target]
    ]
    if proportions:
        domains = list(map(as_proportions, domains))
    adaptation = Adaptation(domains[:-1], domains[-1], components, scale)
    if plot:
        with figure_file(plot, (10, 8)) as figure:
            adaptation.draw(figure)
    if output:
        write_csv(output, *adaptation.table())
    if as_json:
        print_json(adaptation.summary())
        return
    adaptation.print()
    if not output:
        say("To keep each row's prediction, add -o predictions.csv")
