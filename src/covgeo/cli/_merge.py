"""`covgeo merge`: join saved states that were fitted on different parts of the data."""

from pathlib import Path
from typing import Annotated

import typer

from covgeo._errors import spelling
from covgeo.cli._shell import JsonFlag, print_json


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Saved states of one kind.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the result.")],
    as_json: JsonFlag = False,
) -> None:
    """Join saved Moments, outlier models or inspection models, as if fitted on all their data."""
    from covgeo._files.models import save
    from covgeo._workflows.merging import merged_files
    from covgeo.cli._outputs import check_outputs

    check_outputs([], output)  # it may be one of the files, as when adding to a running total
    total = merged_files(files)
    kind = type(total).__name__
    with spelling(keep_far_out="--keep-far-out in each fit", group_repeats="--no-group-repeats"):
        save(total, output)
    if as_json:
        print_json({"kind": kind, "files": files, "output": output})
    else:
        print(f"Merged {len(files)} {kind} files into {output}.")
