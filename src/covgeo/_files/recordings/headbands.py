"""Recordings as text, with a named column for each channel, as consumer headbands save them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covgeo._errors import spelled
from covgeo._files.recordings.stamped import Sampling, raw_of, sampling_of
from covgeo.covariance._engine import electrodes, is_trigger

_START = 1 << 20  # bytes, within which the names and the first rows must come
_MOST_COLUMNS = 4096
_NUMBER = re.compile(r'\s*"?[+-]?[\d.,]+(e[+-]?\d+)?"?\s*$', re.IGNORECASE)
_STATED_RATE = re.compile(r"(?i)sampl\w+[ _]?(?:rate|freq\w*)[^\d\n]{0,8}(\d+\.?\d*)")
_TIME = re.compile(r"(.*[\W_])?(time(stamps?)?|sec(ond)?s?|ts?)([\W_].*)?$", re.IGNORECASE)
_MILLISECONDS = re.compile(r"[\W_]ms|ms$|milli", re.IGNORECASE)
_UNIT = re.compile(r"\W*([uµμm]|micro)v(olts?)?\W*$", re.IGNORECASE)
_NOTES = re.compile(r"elements|annotation|note|comment", re.IGNORECASE)
_SLOWEST = 8  # hertz. A rate between this and a thousand times as much tells the stamps' unit


def read_table(path: Path, rate: float | None) -> Any:
    table, preamble = _table(path)
    if not rate and (stated := _STATED_RATE.search(preamble)):
        rate = float(stated[1])
    marks = [name for name in table if is_trigger(name) or _NOTES.match(name)]
    others = table.columns.drop(marks)
    clocks = [*filter(_TIME.match, others), *(name for name in others if "time" in name.lower())]
    times = clocks[0] if clocks else None
    numbers = table.apply(pd.to_numeric, errors="coerce").dropna(axis=1, how="all")
    numbers = numbers.drop(columns=[times], errors="ignore")
    # Some programs give an event, or a reading of a slower sensor, a row of its own.
    sampled = numbers[electrodes(list(numbers)) or list(numbers)].notna().any(axis=1).to_numpy()
    if sampled.sum() < 2:
        raise ValueError("it has no rows of samples")
    sampling = _sampling(None if times is None else table[times][sampled], sampled.sum(), rate)

    events, samples = [], (sampled.cumsum() - sampled).clip(max=sampled.sum() - 1)
    for name in marks:
        # Whole numbers beside the samples stay, as a trigger channel. Anything else is a word.
        codes = pd.to_numeric(table[name], errors="coerce")[table[name].notna()] % 1 == 0
        if not (codes & sampled[codes.index]).all():
            events += _events(table[name], samples)
            numbers = numbers.drop(columns=[name], errors="ignore")
    return raw_of(str(path), list(numbers), numbers[sampled].to_numpy(float).T, sampling, events)


def _table(path: Path) -> tuple[pd.DataFrame, str]:
    """The rows, under the last line of names before them, and the text above that line."""
    with path.open("rb") as file:
        start = file.read(_START)
    encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "latin1"
    with suppress(UnicodeDecodeError):
        start.rpartition(b"\n")[0].decode()
        encoding = "utf-8-sig"
    lines = start.decode(encoding, "replace").split("\n")[:-1]
    last = "".join(lines[-3:])
    separator = next((mark for mark in "\t;" if mark in last), ",")
    header = _line_of_names([[cell.strip() for cell in line.split(separator)] for line in lines])
    if lines[header].count(separator) >= _MOST_COLUMNS:
        raise ValueError(f"it is wider than the limit of {_MOST_COLUMNS:,} columns, one a channel")
    table = pd.read_csv(
        path,
        sep=separator,
        skiprows=header,
        skipinitialspace=True,
        index_col=False,
        decimal="," if separator != "," and re.search(r"\d,\d", last) else ".",
        encoding=encoding,
        encoding_errors="replace",
        keep_default_na=False,  # an event may well be called "None"
        na_values=["", "nan", "NaN", "NA", "n/a"],
        low_memory=False,
    )
    table = table.rename(columns=lambda name: name.strip("%# "))
    return table.loc[:, ~table.columns.str.startswith("Unnamed")], "\n".join(lines[:header])


def _line_of_names(rows: list[list[str]]) -> int:
    """The nearest line above the samples that is as wide, has no empty cell and is not of units."""
    for first, row in enumerate(rows):
        if 2 * sum(bool(_NUMBER.match(cell)) for cell in row) > sum(map(bool, row)) > 1:
            for line, names in reversed(list(enumerate(rows[:first]))):
                full = len(names) >= len(row) - 1 and all(names[1:-1])
                if full and not any(map(_UNIT.match, names)):
                    return line
            break
    raise ValueError("it needs a line that names the channels, and then a row for each sample")


def _sampling(column: pd.Series | None, count: int, rate: float | None) -> Sampling:
    """Stamps show where samples were lost, and give the `rate` unless that is known."""
    advice = f". Give the sampling rate with {flag}" if (flag := spelled("rate", "")) else ""
    if column is None:
        if not rate:
            raise ValueError(f"it has no column of times{advice}")
        return Sampling(np.arange(count) / rate, np.zeros(0, int), rate)
    with suppress(ValueError):
        column = pd.to_numeric(column)
    if dated := not pd.api.types.is_numeric_dtype(column):
        moments = pd.to_datetime(column, format="mixed", errors="coerce", utc=True)
        column = (moments - moments.iloc[0]).dt.total_seconds()
    stamps = (column - column.iloc[0]).to_numpy(float)
    if not np.isfinite(stamps).all():
        raise ValueError(
            f"sample {np.isfinite(stamps).argmin() + 1:,} has no time in {column.name!r}"
        )
    if rate:
        return sampling_of(stamps)._replace(rate=rate)
    step = 1 / sampling_of(stamps).rate
    if step == 1 and not (dated or _MILLISECONDS.search(column.name)):
        raise ValueError(f"{column.name!r} could count samples or milliseconds{advice}")
    if dated or step < 1 / _SLOWEST:
        return sampling_of(stamps)
    unit = 1000.0 ** np.ceil(np.log10(_SLOWEST * step) / 3)
    return sampling_of(stamps / unit)


def _events(cells: pd.Series, samples: np.ndarray) -> list[tuple[int, str]]:
    """A word marks the sample at which it first stands, however many rows repeat it."""
    words = cells.astype("string").fillna("").str.strip().str.removesuffix(".0")
    begins = ((words != words.shift(fill_value="")) & ~words.isin(["", "0"])).to_numpy(bool)
    return list(zip(samples[begins].tolist(), words[begins], strict=True))
