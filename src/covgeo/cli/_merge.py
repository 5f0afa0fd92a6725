"""`covgeo merge`: join saved states that were fitted on different parts of the data."""

from pathlib import Path
from typing import Annotated, Any

import typer

from covgeo.cli._shell import JsonFlag, print_json


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Saved states of one kind.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the result.")],
    as_json: JsonFlag = False,
) -> None:
    """Join saved Moments, outlier models or PaDiM models, as if fitted on all their data."""
    from covgeo._files.models import load, save

    if len({file.resolve() for file in files}) < len(files):
        raise ValueError("A file is named twice, so its data would count twice.")
    total = load(files[0])
    kind = type(total).__name__
    if not (hasattr(total, "__add__") or hasattr(total, "_merged")):
        raise ValueError(
            f"{files[0]} holds a {kind}. Only Moments, OutlierDetector and PaDiM can be merged."
        )
    for file in files[1:]:
        part = load(file)
        try:
            total = _joined(total, part)
        except ValueError as error:
            raise ValueError(f"{file} does not go with {files[0]}. {error}") from None
    save(total, output)
    if as_json:
        print_json({"kind": kind, "files": files, "output": output})
    else:
        print(f"Merged {len(files)} {kind} files into {output}.")


def _joined(total: Any, part: Any) -> Any:
    if type(part) is not type(total):
        raise ValueError(f"It holds {type(part).__name__}, not {type(total).__name__}.")
    return total._merged(part) if hasattr(total, "_merged") else total + part
