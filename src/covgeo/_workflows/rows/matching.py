"""Which columns of which tables a model takes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from covgeo._errors import listing
from covgeo._files.streams import on_disk
from covgeo._files.tables import Reading, Table
from covgeo._findings import Finding, note

_WIDEST = 10_000  # columns of a table to fit, twice what any model takes


class Matched(NamedTuple):
    table: Table
    features: list[str]  # its own names for the model's columns
    carried: list[str]  # the columns that are copied beside the scores


def saved(path: Path, kind: type, origin: str) -> Any:
    from covgeo._files.models import load

    if not isinstance(model := load(on_disk(path)), kind):
        raise ValueError(
            f"{path} holds {type(model).__name__}. The model must come from {origin}, or be a "
            f"saved {kind.__name__}."
        )
    return model


def names_of(model: Any) -> list[str]:
    positions = [f"column_{i + 1}" for i in range(model.n_features_in_)]
    return list(getattr(model, "feature_names_in_", positions))


def to_fit(
    paths: Sequence[Path],
    reading: Reading,
    include: Sequence[str],
    exclude: Sequence[str],
    timed: bool | str = False,
) -> list[Matched]:
    """The tables, with the features of the first."""
    opened = partial(Table, named=[*include, *exclude], timed=timed, check_width=_check_width)
    table = opened(paths[0], reading)
    wanted = {*table.features, *map(table.column, include)} - set(map(table.column, exclude))
    if not (names := [name for name in table.names if name in wanted]):
        reasons = [f"{name} ({table.unused.get(name, 'excluded')})" for name in table.names]
        raise ValueError(f"{table.path} has no columns to score. It has {listing(reasons)}.")
    others = (opened(path, reading, needs=names) for path in paths[1:])
    return [_with_carried(table, names), *(_matched(each, names, exclude) for each in others)]


def to_score(
    path: Path, reading: Reading, model: Any, exclude: Sequence[str], **options: Any
) -> Matched:
    """The table, read as the model's own was. `options` are those of `Table`."""
    from covgeo.estimators._engine import centres, reading_of

    names, fitted = names_of(model), reading_of(model)
    options |= {"fitted": fitted and Reading.from_dict(fitted), "levels": centres(model)[0]}
    return _matched(Table(path, reading, needs=names, named=exclude, **options), names, exclude)


def _check_width(columns: int) -> None:
    if columns > _WIDEST:
        raise ValueError(
            f"The table has {columns:,} columns, and the limit is {_WIDEST:,}. Save it with fewer. "
            "If its samples run across, transpose it."
        )


def _matched(table: Table, names: Sequence[str], exclude: Sequence[str]) -> Matched:
    """Find the features `names` in a table: by name, or by position if either side has none."""
    found, excluded = list(map(table.find, names)), set(map(table.find, exclude))
    features = [name for name in found if name is not None]
    if not table.has_header or all(name.startswith("column_") for name in names):
        own = [name for name in table.features if name not in excluded]
        if len(own) == len(names) and own != features:
            message = f"The columns of {table.path} were matched by position, for lack of names."
            note(Finding("unnamed", message))
            features = own
        elif len(own) > len(names):
            raise ValueError(
                f"{table.path} has {len(own)} columns of numbers, and {len(names)} are needed. "
                f"Without names they cannot be matched. Exclude the others of {listing(own)}."
            )
    if len(set(features)) < len(names):
        absent = [name for name, own in zip(names, found, strict=True) if own is None]
        raise ValueError(
            f"{table.path} lacks {listing(absent or names)}, which the model uses. "
            f"It has {listing(table.names)}."
        )
    if clashes := [name for name in features if name in excluded]:
        raise ValueError(f"The model uses {listing(clashes)}, which cannot be excluded.")
    return _with_carried(table, features)


def _with_carried(table: Table, features: list[str]) -> Matched:
    taken = set(features)
    return Matched(table, features, [name for name in table.names if name not in taken])
