"""`covgeo monitor fit` and `accept`: tables of normal operation, held whole and in time order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from covgeo._files.tables import cells
from covgeo._workflows.rows.matching import Matched, names_of
from covgeo._workflows.rows.report import Report
from covgeo.estimators import ProcessMonitor
from covgeo.estimators import _engine as engine

_YEAR_2000 = 946_684_800  # in seconds. Smaller numbers are no dates, and may be in any unit


class _Held(NamedTuple):
    values: np.ndarray
    stamps: np.ndarray
    modes: list[str]
    numbers: np.ndarray
    source: Matched
    in_seconds: bool


def fit(
    monitor: ProcessMonitor,
    tables: Sequence[Matched],
    report: Report,
    by: str | None,
    include: Sequence[str],
) -> dict[str, Any]:
    """Fit the tables, each as a run of its own, and say what was used."""
    (first, names, _), spell = tables[0], mode_spelling([])
    runs = sorted((_whole(each, by, spell) for each in tables), key=lambda run: run.stamps[0])
    monitor.set_params(ignore=list(map(spell, monitor.ignore)))
    rows = pd.DataFrame(np.concatenate([run.values for run in runs]), columns=names, copy=False)
    why = {first.column(by): "the mode"} if by else {}
    clocks = [n for n in names if _ticks(rows[n].to_numpy()) and n not in map(first.find, include)]
    if len(clocks) < len(names):
        why |= dict.fromkeys(clocks, "a clock or counter")
        rows = rows.drop(columns=clocks)
    kept = [name in rows for name in names]
    report.use(
        [each._replace(features=list(np.array(each.features, object)[kept])) for each in tables],
        why,
    )
    for run in runs:
        report.add(run.values[:-1, kept])

    # Runs may overlap in time, as when each counts from 0. They must not be shuffled together.
    stamps, end = [], -np.inf
    for run in runs:
        stamps.append(run.stamps + np.fmax(end - np.fmin.reduce(run.stamps), 0))
        end = np.fmax(end, np.fmax.reduce(stamps[-1]) + 1)
    if not runs[0].in_seconds:
        engine.count_in_rows(monitor)
    numbers = np.concatenate([run.numbers for run in runs])
    ends = np.cumsum([len(run.numbers) for run in runs])

    def place(row: int) -> tuple[int, str]:
        of = f" of {runs[np.searchsorted(ends, row)].source.table.path}" * (len(runs) > 1)
        return int(numbers[row - 1]), f"row {numbers[row - 1]:,}{of}"

    report.place = place
    modes = pd.Series([m for run in runs for m in run.modes], name=first.column(by)) if by else None
    monitor.fit(rows, modes=modes, times=np.concatenate(stamps))
    engine.keep_reading(monitor, first.reading.to_dict())
    report.finish()
    return report.summary() | {
        "rows": engine.fitted_rows(monitor),
        "drifting": list(rows.columns[monitor.drifting_]),
        "modes": monitor.modes_,
        "interval": monitor.interval_,
        "false_alarm_rate": monitor.false_alarm_rate,
        "threshold": monitor.threshold_,
    }


def accept(monitor: ProcessMonitor, source: Matched, by: str | None) -> list[dict[str, Any]]:
    """Move the monitor to the level of a table's last day, and say how far each column moved."""
    run = _whole(
        source, by, mode_spelling([*(monitor.modes_ or []), *engine.ignored_modes(monitor)])
    )
    names, before = names_of(monitor), engine.centres(monitor)
    rows = pd.DataFrame(run.values, columns=getattr(monitor, "feature_names_in_", None))
    monitor.accept(rows, modes=run.modes if by else None)
    modes: Sequence[str | None] = [None] if monitor.modes_ is None else monitor.modes_
    levels = zip(modes, before, engine.centres(monitor), strict=True)
    return [
        {"mode": mode, "column": name, "from": old, "to": new}
        for mode, olds, news in levels
        for name, old, new in zip(names, olds, news, strict=True)
        if abs(new - old) > 0
    ]


def mode_spelling(known: Sequence[str]) -> Callable[[str], str]:
    """A function that gives "Idle" and "idle", or "1" and "1.0", the spelling that came first."""

    def key(cell: str) -> str | float:
        number = cells.number(cell, None)
        return " ".join(cell.casefold().split()) if np.isnan(number) else number

    spellings = {key(str(mode)): str(mode) for mode in known}

    @functools.lru_cache(1000)
    def spell(cell: str) -> str:
        if cell in known or not cell:
            return cell
        return spellings.get(key(cell), cell) if known else spellings.setdefault(key(cell), cell)

    return spell


def _whole(source: Matched, by: str | None, spell: Callable[[str], str]) -> _Held:
    """A table's rows, and then one of gaps, which ends the run."""
    table, features, _ = source
    blocks = list(table.blocks(features, [table.column(by)] if by else []))
    stamps = [np.full(len(b.rows), np.nan) if b.stamps is None else b.stamps for b in blocks]
    time = next((block.times[0] for block in blocks if block.times), "")
    return _Held(
        np.concatenate([*(block.values for block in blocks), np.full((1, len(features)), np.nan)]),
        np.concatenate([*stamps, [np.nan]]),
        [*(spell(mode) for block in blocks for text in block.text for mode in text), ""],
        np.concatenate([*(block.rows for block in blocks), [0]]),
        source,
        not 0 <= cells.number(time, None) < _YEAR_2000,
    )


def _ticks(column: np.ndarray) -> bool:
    """Whether a column rises at every row, which no sensor with any noise does."""
    steps = np.diff(column)
    return len(steps := steps[~np.isnan(steps)]) >= 20 and bool((steps > 0).all())
