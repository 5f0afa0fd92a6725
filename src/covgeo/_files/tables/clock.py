"""Which columns tell the time, and what they say in seconds."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from covgeo._arrays.times import time_order
from covgeo._files.tables.cells import TIME, is_missing, number, texts
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource

TIME_NAME = re.compile(
    r"(?i)time|date|datum|zeit|stamp|epoch|unix|elapsed|yymmdd|时间|日期"
    r"|^(ts?|hours?|min(utes?)?|sec(onds?)?)(\b|_)"
)

_EXAMINED = 200  # columns
_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_OF_DAY = re.compile(
    r"T?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:Z|UTC|GMT|[A-Z]{1,3}[DS]?T\b)?"
    r"(?:([+-])(\d\d):?(\d\d)?$)?",
    re.IGNORECASE,
)
_EITHER_WAY = re.compile(r"(?<!\d)(\d\d?)([-/.])(\d\d?)\2\d\d(\d\d)?(?!\d)")
_SUMMARY = (
    r"(?i)^\W*(min|max|av[eg]|mean|median|st\.? ?d|sum|total|count|mittel|moy|合计|平均|最)\D*$"
)
_OF_DATE = {  # the names and the range of each column of a time that is spread over several
    "year": ("yy|yyyy|yr|year|jahr|ann[eé]e|a[nñ]n?o|年", 0, 2100),
    "month": ("mm|mo|mon|mnth|month|monat|mois|m[eê]se?|月", 1, 12),
    "day": ("dd|dy|day|tag|jour|d[ií]a|giorno|日", 1, 31),
    "day_of_year": ("doy|jday|day.of.year|julian.day", 1, 366),
    "yyyymmdd": ("yyyymmdd|date|datum", 1900_01_01, 2100_12_31),
}
_OF_TIME = {
    "hour": ("hh|hr|hour|stunde|heure|h?ora|时", 0, 24),
    "minute": ("mm?|mi|mn|min|minut[eo]|分", 0, 59),
    "second": ("ss|sec|seconde?|sekunde|segundo|秒", 0, 60),
    "hhmm": ("hhmm|hr.?mi?n|hour.?minute", 0, 2400),
}
_PARTS = _OF_DATE | _OF_TIME
_UNITS = "year", "month", "day", "hour", "minute", "second"


class Clock:
    """The time of a table: one column, or several that hold its date, its hour and so on.

    `given` is the column that the user named, and no column in `taken` is considered. A column of
    plain numbers is the time if its name leaves no doubt, or with `eager`, if it also keeps rising.
    """

    def __init__(
        self,
        source: TableSource,
        fitted: Reading,
        given: str | None,
        taken: Collection[str | None],
        eager: bool,
    ) -> None:
        self._source, self.day_first, block = source, fitted.day_first, source.sample.part(0, 100)
        names = [given] * bool(given) + [n for n in source.names if n not in taken][:_EXAMINED]
        sample = {name: texts(source.column(block, name)) for name in filter(None, names)}
        # Whether each column of times has a date, and a time of day.
        dated = {name: _halves(column) for name, column in sample.items() if _are_times(column)}
        counted = (n for n in sample if n in fitted.times or _counts_time(n, sample[n], eager))
        parts = _parts_of(sample, fitted.times, named_only=bool(dated))
        # A start date or a version number may stand before the time, but it does not change.
        likely = sorted(
            dated, key=lambda n: (n not in fitted.times, not dated[n][0], -len({*sample[n]}))
        )
        first = given or next(chain(likely, () if _is_whole(parts) else counted), "")
        self._texts, self._is_counted = [first] * bool(first), first not in dated
        if first in dated and sum(dated[first]) == 1:
            self._texts += [name for name in likely if dated[name] == dated[first][::-1]][:1]
            self._texts.sort(key=lambda name: not dated[name][0])
        self._has_date = any(dated[name][0] for name in self._texts if name in dated)
        has_hour = any(dated[name][1] for name in self._texts if name in dated)
        # Columns of numbers give the half that the text lacks, or else the whole time.
        lacking = [*_OF_DATE] * (not self._has_date) + [*_OF_TIME] * (not has_hour)
        self._parts = {part: parts[part] for part in lacking if part in parts}
        if not (_is_whole(self._parts, first in dated) and (first in dated or not first)):
            self._parts = {}
        self.columns = [n for n in source.names if n in (*self._texts, *self._parts.values())]
        # With those that say it again, as a year and a month do beside a whole date.
        self.all_columns = {*self.columns, *(parts.values() if _is_whole(parts, True) else ())}
        self._latest: tuple[str, float] | None = None
        self.tick = _tick(sample[first], fitted.tick) if first and self._is_counted else None
        # A time of day alone starts again at midnight.
        is_dated = self._has_date or bool({"year", "yyyymmdd"} & {*self._parts})
        self._is_daily = not is_dated and (has_hour or bool(self._parts))

    def order(self, stamps: np.ndarray) -> np.ndarray | None:
        """As `time_order`. Without dates, rows can only be told to run backward."""
        if not self._is_daily:
            return time_order(stamps)
        return np.arange(len(stamps))[::-1] if 2 * sum(np.diff(stamps) < 0) > len(stamps) else None

    def settle(self) -> None:
        """Decide whether 01/02/2025 is in January or February, from all dates of a stored table."""
        source, dates = self._source, set[str]()
        for block in [source.sample] if source.is_live else source.blocks():
            found = [match for time in self.times(block) if (match := _EITHER_WAY.search(time))]
            proofs = [int(m[1]) > 12 for m in found if (int(m[1]) > 12) != (int(m[3]) > 12)]
            if proofs or not found:
                self.day_first = 2 * sum(proofs) > len(proofs) if proofs else self.day_first
                return
            dates |= {match[0] for match in found}
        # Logs run from day to day, so the reading under which the dates lie closer is the one.
        by_month, by_day = (np.ptp([_date(each, way) for each in dates]) for way in (False, True))
        if self.day_first is None and (by_day != by_month or "." in min(dates)):
            self.day_first = bool(by_day <= by_month)

    def summaries(self, block: RawBlock) -> dict[int, str]:
        """The rows that have a word such as Max or Average for a time, as a report's last do."""
        if not self.columns:
            return {}
        column = self._source.column(block, self.columns[0])
        is_typed = isinstance(column, np.ndarray) and column.dtype.kind in "fiuM"
        is_text = isinstance(column, pa.Array)
        if is_typed or (is_text and not pc.match_substring_regex(column, _SUMMARY).true_count):
            return {}
        words = ((i, cell) for i, cell in enumerate(texts(column)) if re.search(_SUMMARY, cell))
        return {i: f"it is a summary, with {cell[:40]!r} for a time" for i, cell in words}

    def times(self, block: RawBlock) -> list[str]:
        """As they are written."""
        return self._joined(block, self.columns)

    def _joined(self, block: RawBlock, names: Iterable[str]) -> list[str]:
        columns = [texts(self._source.column(block, name)) for name in names]
        return columns[0] if len(columns) == 1 else list(map(" ".join, zip(*columns, strict=True)))

    def stamps(self, block: RawBlock, before: float = math.nan) -> np.ndarray:
        """In seconds, or NaN. `before` is the stamp above the first."""
        stamps = np.zeros(len(block.columns[0]))
        if self._texts:
            read = _counted if self._is_counted else self._of_text
            stamps += list(map(read, self._joined(block, self._texts)))
        if self.tick not in (None, 1):
            # A day's fraction has few digits, so whole seconds are meant.
            stamps = np.round(stamps * self.tick, 0 if self.tick == _DAY else 6)
        if self._parts:
            stamps += list(map(self._of_parts, self._joined(block, self._parts.values())))
        stamps[list(block.broken)] = np.nan
        if self._is_daily and (known := ~np.isnan(stamps)).any():
            days, before = divmod(stamps[known][0] if math.isnan(before) else before, _DAY)
            stamps[known] += _DAY * (
                days + np.cumsum(np.diff(stamps[known], prepend=before) < -3600)
            )
        return stamps

    def _of_text(self, time: str) -> float:
        with suppress(ValueError):
            moment = datetime.fromisoformat(time)
            return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
        if not (of_day := _OF_DAY.search(time[:100])):
            return self._midnight(time) if TIME.search(time) else math.nan
        hour, minute, second, half, sign, *zone = of_day.groups("")
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        ahead = 3600 * int(sign + zone[0]) + 60 * int(sign + (zone[1] or "0")) if sign else 0
        date = (time[: of_day.start()] + time[of_day.end() :]).strip(" ,_")
        midnight = self._midnight(date) if date else math.nan if self._has_date else 0
        seconds = float(second.replace(",", ".") or 0)
        return midnight + 3600 * hours + 60 * int(minute) + seconds - ahead

    def _midnight(self, date: str) -> float:
        """Live dates that could be either way round take the shorter step from the one before."""
        if self.day_first is not None or not self._source.is_live:
            return _date(date, self.day_first)
        before, stamp = self._latest or (date, _date(date, None))
        stamp += min((_date(date, way) - _date(before, way) for way in (False, True)), key=abs)
        self._latest = self._latest if math.isnan(stamp) else (date, stamp)
        return stamp

    def _of_parts(self, time: str) -> float:
        try:
            values = (number(cell, None) for cell in time.split(" "))
            part = dict(zip(self._parts, values, strict=True))
            if "yyyymmdd" in part:
                part["year"], rest = divmod(part["yyyymmdd"], 10_000)
                part["month"], part["day"] = divmod(rest, 100)
            if "hhmm" in part:
                part["hour"], part["minute"] = divmod(part["hhmm"], 100)
            year = int(part.get("year", 1970))
            year += 0 if year > 100 else 1900 if year >= 70 else 2000
            day = datetime(year, int(part.get("month", 1)), int(part.get("day", 1)))
            days = 0 if "day" in part and "month" in part else part.get("day_of_year", 1) - 1
            of_day = {f"{unit}s": part.get(unit, 0) for unit in ("hour", "minute", "second")}
            return (day + timedelta(days, **of_day) - _EPOCH).total_seconds()
        except (ValueError, OverflowError):
            return math.nan


def _tick(column: Sequence[str], fitted: float | None) -> float:
    """The seconds in a unit of a numeric time. Only its size tells, or else it is taken for one."""
    stamps = np.array([stamp for stamp in map(_counted, column) if not math.isnan(stamp)] or [0])
    is_serial = 36_526 < stamps[0] < 73_050 and np.ptp(stamps) < len(stamps) - 0.5  # since 1900
    return _tick_since_1970(stamps[0]) or fitted or (_DAY if is_serial else 1)


def _tick_since_1970(stamp: float) -> float | None:
    return next((tick for tick in (1, 1e-3, 1e-6, 1e-9) if 5e8 < stamp * tick < 5e9), None)


def _counted(time: str) -> float:
    """A plain number, in its own unit, unless it is a date such as 202503310900."""
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?", time):
        with suppress(ValueError):
            moment = datetime.strptime(time.ljust(14, "0"), "%Y%m%d%H%M%S")
            return (moment - _EPOCH).total_seconds()
    return number(time, "," if "," in time and "." not in time else ".")


@functools.lru_cache(4096)
def _date(date: str, day_first: bool | None) -> float:
    if days := re.fullmatch(r"(\d{1,9}) days?", date):  # a duration
        return int(days[1]) * _DAY
    try:
        swapped = bool(day_first) and not date[:4].isdecimal()  # it would swap 2025/02/01 too
        date = re.sub("[年月日]", " ", date[:100])
        moment = parser.parse(date, default=_EPOCH, dayfirst=swapped, ignoretz=True)
        return (moment - _EPOCH).total_seconds()
    except (ValueError, OverflowError):
        return math.nan


def _counts_time(name: str, column: Sequence[str], eager: bool) -> bool:
    if not TIME_NAME.search(name) or np.isnan(stamps := list(map(_counted, column))).all():
        return False
    steps = np.sign(np.diff(stamps))
    rises = len(stamps) >= 20 and abs(steps.mean()) == 1
    is_unix = _tick_since_1970(stamps[0]) and abs(steps.sum()) >= 0.9 * abs(steps).sum() > 2
    is_named = name.lower() in ("time", "timestamp", "date", "datetime", "时间")
    return bool((eager and rises) or is_unix or is_named)


def _are_times(column: Iterable[str]) -> bool:
    filled = [cell for cell in column if not is_missing(cell)][:10]
    dates = (_OF_DAY.sub("", cell).strip(" ,_") for cell in filled if TIME.search(cell[:100]))
    return 2 * sum(not date or not math.isnan(_date(date, None)) for date in dates) > len(filled)


def _halves(column: Iterable[str]) -> tuple[bool, bool]:
    """Whether some times have a date, and a time of day. A spreadsheet's date has a midnight."""
    times = [cell for cell in column if TIME.search(cell[:100])]
    has_date = any(_OF_DAY.sub("", time).strip(" ,_") for time in times)
    return has_date, any(":" in t and not (has_date and t.endswith(" 00:00:00")) for t in times)


def _is_whole(parts: Collection[str], beside_text: bool = False) -> bool:
    """Whether parts make a date or a time of day. An hour alone does so only beside a date."""
    wholes = [{"year", "month", "day"}, {"year", "day_of_year"}, {"hour", "minute"}, {"hhmm"}]
    has_hour = "hour" in parts and (beside_text or "yyyymmdd" in parts)
    return has_hour or any(each <= set(parts) for each in wholes)


def _parts_of(
    sample: dict[str, list[str]], fitted: Sequence[str], named_only: bool
) -> dict[str, str]:
    """The columns of a time's parts: by their names, or by their places after a year or a date."""

    def fits(part: str, name: str, least: int = 0) -> bool:
        _, low, high = _PARTS[part]
        values = [number(cell, None) for cell in sample[name] if not is_missing(cell)]
        inside = (max(low, least) <= v <= high and (v % 1 == 0 or part == "second") for v in values)
        return 10 * sum(inside) > 9 * len(values)

    # What stands around "year", as in obs_year or Year (UTC), may stand around the others.
    years = (re.fullmatch(r"(?i)(.*[ _.]|)year([ _.].*|)", name) for name in sample)
    before, after = next((map(re.escape, year.groups()) for year in years if year), ("", ""))
    parts: dict[str, str] = {}
    for name in sample:
        for part, (spellings, _, _) in _PARTS.items():
            is_minute = part == "month" and list(parts)[-1:] == ["hour"] and name[:2] == "mm"
            spelled = re.fullmatch(rf"(?i)#?({before})?({spellings})({after}|\.\d)?", name)
            if spelled and part not in parts and not is_minute and fits(part, name):
                parts[part] = name
                break
    names = list(sample)
    # Away from an hour, "min" is a minimum and "mm" is rain.
    places = [names.index(parts[part]) for part in ("hour", "minute") if part in parts]
    if len(places) < 2 or np.ptp(places) > 1:
        parts.pop("minute", None)
    named = parts if _is_whole(parts) else {}
    if named_only or (named and not {*_UNITS[:3]} <= {*named} <= {*_UNITS}):
        return parts
    if len(fitted) > 2 and sample.keys() >= set(fitted):
        return _continued(named, [name for name in fitted if name not in named.values()])
    starts = ({"year": name} for name in names[:10] if fits("year", name, 1900))
    for start in [named] if named else starts:
        later = names[max(map(names.index, start.values())) + 1 :]
        for count in range(len(_UNITS) - len(start) + 1):  # the fewest that tell all rows apart
            parts = _continued(start, later[:count])
            if not all(map(fits, parts, parts.values())):
                break
            columns = ([number(c, None) for c in sample[parts[u]]] for u in _UNITS if u in parts)
            rows = list(zip(*columns, strict=True))
            if "day" in parts and len(rows) >= 10 and sorted(set(rows)) in (rows, rows[::-1]):
                return parts
    return named


def _continued(parts: dict[str, str], names: Sequence[str]) -> dict[str, str]:
    """With these columns for the units that are lacking, from the longest down."""
    return parts | dict(zip((unit for unit in _UNITS if unit not in parts), names, strict=False))
