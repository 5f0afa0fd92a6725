"""Which columns tell the time, and what they say in seconds."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
from dateutil import parser

from covgeo._files.tables.cells import TIME, is_missing, number, texts
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import Cells, Source

TIME_NAME = re.compile(r"(?i)time|date|elapsed|^(t|hours?|min(utes?)?|sec(onds?)?)(\b|_)|时间|日期")

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_OF_DAY = re.compile(
    r"T?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:Z|UTC|GMT|[A-Z]{1,3}[DS]?T\b)?"
    r"(?:([+-])(\d\d):?(\d\d)?$)?",
    re.IGNORECASE,
)
_EITHER_WAY = re.compile(r"(?<!\d)(\d\d?)([-/.])(\d\d?)\2\d\d(\d\d)?(?!\d)")
_PARTS = {  # the names and the range of each column of a time that is spread over several
    "year": ("yy|yyyy|yr|year|jahr|年", 0, 2100),
    "month": ("mm|mo|mon|month|monat|月", 1, 12),
    "day": ("dd|dy|day|tag|日", 1, 31),
    "day_of_year": ("doy|jday|day.of.year|julian.day", 1, 366),
    "hour": ("hh|hr|hour|stunde|时", 0, 24),
    "minute": ("mm|mi|mn|min|minute|分", 0, 59),
    "second": ("ss|sec|second|sekunde|秒", 0, 60),
}


class Clock:
    """The time of a table: a column, a date beside a time of day, or a column for each part.

    `given` is the column that the user named, and no column in `taken` is considered.
    """

    def __init__(
        self, source: Source, fitted: Reading, given: str | None, taken: Collection[str]
    ) -> None:
        self._source, block = source, source.sample.part(0, 100)
        sample = {n: texts(source.column(block, n)) for n in source.names if n not in taken}
        dated = [name for name, column in sample.items() if _are_times(column)]
        self._parts = {} if given or dated else _parts_of(sample, fitted.times)
        self.columns = [given] if given else dated[:1] or list(self._parts.values())
        for name in dated if dated and self.columns[0] in dated else ():
            halves = [_halves(sample[each]) for each in (self.columns[0], name)]
            if sorted(halves) == [(False, True), (True, False)] and len(self.columns) == 1:
                self.columns = [self.columns[0], name][:: 1 if halves[0][0] else -1]
        self.is_counted = not self._parts and not set(self.columns) & set(dated)
        # A time of day alone starts again at midnight.
        self.is_daily = "hour" in self._parts and "year" not in self._parts
        if not (self.is_counted or self._parts):
            self.is_daily = not any(_halves(sample[name])[0] for name in self.columns)
        self.day_first = fitted.day_first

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

    def times(self, block: Cells) -> list[str]:
        """As they are written."""
        columns = [texts(self._source.column(block, name)) for name in self.columns]
        return columns[0] if len(columns) == 1 else list(map(" ".join, zip(*columns, strict=True)))

    def stamps(self, times: Sequence[str], before: float = math.nan) -> np.ndarray:
        """In seconds, or NaN. `before` is the stamp above the first."""
        read = self._of_parts if self._parts else _counted if self.is_counted else self._of_text
        stamps = np.array(list(map(read, times)), float)
        if self.is_daily and (known := ~np.isnan(stamps)).any():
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
            return _date(time, self.day_first) if TIME.search(time) else math.nan
        hour, minute, second, half, sign, *zone = of_day.groups("")
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        ahead = 3600 * int(sign + zone[0]) + 60 * int(sign + (zone[1] or "0")) if sign else 0
        date = (time[: of_day.start()] + time[of_day.end() :]).strip(" ,_")
        midnight = _date(date, self.day_first) if date else 0 if self.is_daily else math.nan
        seconds = float(second.replace(",", ".") or 0)
        return midnight + 3600 * hours + 60 * int(minute) + seconds - ahead

    def _of_parts(self, time: str) -> float:
        try:
            values = (number(cell, None) for cell in time.split(" "))
            part = dict(zip(self._parts, values, strict=True)).get
            year = int(part("year", 1970))
            year += 0 if year > 100 else 1900 if year >= 70 else 2000
            day = datetime(year, int(part("month", 1)), int(part("day", 1)))
            day += timedelta(part("day_of_year", 1) - 1, part("second", 0))
            return (day - _EPOCH).total_seconds() + 3600 * part("hour", 0) + 60 * part("minute", 0)
        except (ValueError, OverflowError):
            return math.nan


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
        return (
            parser.parse(date, default=_EPOCH, dayfirst=swapped, ignoretz=True) - _EPOCH
        ).total_seconds()
    except (ValueError, OverflowError):
        return math.nan


def _are_times(column: Iterable[str]) -> bool:
    filled = [cell for cell in column if not is_missing(cell)][:10]
    dates = (_OF_DAY.sub("", cell).strip(" ,_") for cell in filled if TIME.search(cell[:100]))
    return 2 * sum(not date or not math.isnan(_date(date, None)) for date in dates) > len(filled)


def _halves(column: Iterable[str]) -> tuple[bool, bool]:
    """Whether some times have a date, and a time of day. A spreadsheet's date has a midnight."""
    times = [cell for cell in column if TIME.search(cell[:100])]
    has_date = any(_OF_DAY.sub("", time).strip(" ,_") for time in times)
    return has_date, any(":" in t and not (has_date and t.endswith(" 00:00:00")) for t in times)


def _parts_of(sample: dict[str, list[str]], fitted: Sequence[str]) -> dict[str, str]:
    """The columns of a time's parts: by their names, or as a year with a month and a day after it."""

    def fits(part: str, name: str, least: int = 0) -> bool:
        _, low, high = _PARTS[part]
        values = [number(cell, None) for cell in sample[name] if not is_missing(cell)]
        inside = (max(low, least) <= v <= high and (v % 1 == 0 or part == "second") for v in values)
        return 10 * sum(inside) > 9 * len(values)

    parts: dict[str, str] = {}
    for name in sample:
        for part, (spellings, _, _) in _PARTS.items():
            is_minute = part == "month" and list(parts)[-1:] == ["hour"] and name[:2] == "mm"
            named = re.fullmatch(rf"(?i)#?({spellings})(\.\d)?", name)
            if named and part not in parts and not is_minute and fits(part, name):
                parts[part] = name
                break
    dates = {"year", "month", "day"}, {"year", "day_of_year"}, {"hour", "minute"}
    if any(each <= parts.keys() for each in dates):
        return {part: parts[part] for part in _PARTS if part in parts}
    names, order = list(sample), [part for part in _PARTS if part != "day_of_year"]
    if len(fitted) > 2 and sample.keys() >= set(fitted):
        return dict(zip(order, fitted, strict=False))
    for start in (i for i, name in enumerate(names[:10]) if fits("year", name, 1900)):
        for size in range(3, 7):  # the fewest that tell every row from the next
            parts = dict(zip(order[:size], names[start:], strict=False))
            if len(parts) < size or not all(map(fits, parts, parts.values())):
                break
            rows = list(
                zip(*([number(c, None) for c in sample[n]] for n in parts.values()), strict=True)
            )
            if len(rows) >= 10 and sorted(set(rows)) in (rows, rows[::-1]):
                return parts
    return {}
