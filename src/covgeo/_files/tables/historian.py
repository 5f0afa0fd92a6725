"""A historian's long table, with a line for each tag and time, as the wide table it stands for."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from covgeo._arrays.times import time_order
from covgeo._errors import listing
from covgeo._files.logs import Origin
from covgeo._files.tables.cells import counts, is_missing, is_reading, key, mostly, texts
from covgeo._files.tables.clock import TIME_NAME, Clock
from covgeo._files.tables.outline import RawRow
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource, cells_of

_TAG = re.compile(
    r"(?i)_?(tag|var(iable)?|entity|sensor|point|metric|param(eter)?|signal|channel|item|field"
    r"|key|topic|series|)[ _.]?(name|id|index|path|)"
)
_VALUE = re.compile(
    r"(?i)(_|var|tag|sensor|int|float|double|numeric|mess)?[ _]?"
    r"(val|value|state|reading|measurement|wert|pv)"
)
_QUALITY = re.compile(r"(?i).*(qualit|validity|integrity|status|flag).*|qc?|qual|(is.?)?good")
_BAD = re.compile(
    r"(?i)bad|uncertain|invalid|fail|error|questionable|suspect|stale|lost|time.?out|offline"
    r"|^b$|^0x[48]\w{7}"  # as OPC UA writes uncertain and bad
)
_ID = re.compile(r"(?i)(\b|_)id$|^column_1$")
_CODE = re.compile(r"(?i)\d+|true|false")


class _Record(NamedTuple):
    stamp: float
    tag: str
    value: str
    quality: str
    time: Sequence[str]
    line: int


def widened(
    source: TableSource, clock: Clock, fitted: Reading, needs: Sequence[str], named: Collection[str]
) -> TableSource | None:
    """The wide table, if `source` is a long one whose tags and values are not asked for as such."""
    if not clock.columns or not 3 <= source.width <= 20:
        return None
    others = [n for n in source.names if n not in clock.all_columns and not TIME_NAME.search(n)]
    quality = next(filter(_QUALITY.fullmatch, others), None)
    sample = {n: texts(source.column(source.sample, n)) for n in others if n != quality}
    numeric = [n for n, column in sample.items() if mostly(column[:100], is_reading)]
    labels = [n for n in sample if _TAG.fullmatch(n) and key(n) != "id"]
    texts_only = [n for n in sample if n not in numeric]
    # A model's columns tell which are the tags. One column may name the device, and one its signal.
    wanted = set(map(key, needs))
    ways = [*permutations(sample, 1), *permutations(dict.fromkeys([*labels, *texts_only]), 2)]
    known = [way for way in ways if wanted & {*map(key, _names(sample[n][:100] for n in way))}]
    if not (ways := known or [(name,) for name in labels or texts_only]):
        return None
    *device, tag = max(ways, key=lambda way: len(set(_names(map(sample.__getitem__, way)))))
    numeric = [n for n in numeric if n not in (*device, tag) and not _ID.search(n)]
    values = _values_of(sample, numeric, tag, by_name=bool(known or _TAG.fullmatch(tag)))
    if not values or {*map(key, [tag, *values])} & {*wanted, *map(key, named)}:
        return None
    wide = _Wide(source, clock, fitted, [*device, tag], values, quality)
    devices = [n for n in sample if n not in (tag, *values, *numeric, *named) and not known]
    if not (wide.expect([*needs, *named]) if source.is_live else wide.gather(devices)):
        return None
    rest = [name for name in numeric if name not in (*values, *wide.keys)]
    without = f", and without {listing(rest)}" if rest else ""
    source.remark(
        f"Read as a long table, with a column of {values[0]!r} for each "
        f"{' and '.join(map(repr, wide.keys))}{without}. "
        f"To take its lines as they are: --exclude {tag}"
    )
    return wide


def _values_of(
    sample: dict[str, list[str]], numeric: list[str], tag: str, by_name: bool
) -> list[str]:
    """The column of values. There may be one for each type, if a line fills only one of them."""

    def is_measured(name: str) -> bool:  # unlike a line's number, or the limits of its tag
        pairs = set(zip(sample[tag], sample[name], strict=True))
        return len(pairs) > len(set(sample[tag])) and not counts(sample[name])

    named = [n for n in sample if by_name and _VALUE.fullmatch(n)]
    if numeric:
        named = [n for n in named if n in numeric or all(map(is_missing, sample[n]))]
    if any(n in numeric or not numeric for n in named):
        lines = zip(*(sample[n] for n in named), strict=True)
        return [] if any(sum(not is_missing(c) for c in line) > 1 for line in lines) else named
    values = list(filter(is_measured, numeric)) or numeric
    return values if len(values) == 1 else []


def _names(columns: Iterable[Sequence[str]]) -> Iterator[str]:
    """The tag of each line, from the columns that make it up."""
    return (" ".join(parts) if all(parts) else "" for parts in zip(*columns, strict=True))


class _Wide(TableSource):
    def __init__(
        self,
        source: TableSource,
        clock: Clock,
        fitted: Reading,
        keys: list[str],
        values: list[str],
        quality: str | None,
    ) -> None:
        reading = replace(source.reading, scan=fitted.scan, good=fitted.good)
        super().__init__(source.path, source.name, reading)
        self._long, self._clock = source, clock
        self.keys, self._values, self._quality = keys, values, quality
        self.separator, self.is_live = source.separator, source.is_live
        self._stored: list[_Record] = []
        self._has_strays = False
        clock.settle()

    def expect(self, tags: Iterable[str]) -> bool:
        """Take these tags from a live table, since which others will come is not known."""
        own = {key(tag): tag for tag in tags if tag not in self._long.names}
        self._tags = {tag: place for place, tag in enumerate(own)}
        self.header = [*self._clock.columns, *own.values()]
        self.width = len(self.header)
        return bool(own)

    def gather(self, devices: Sequence[str]) -> bool:
        """Read a stored table into time order, and say whether its lines are readings of tags.

        If a tag has several readings at one time, one of the columns `devices` may tell them apart.
        """
        says_so = _TAG.fullmatch(self.keys[-1]) and _VALUE.fullmatch(self._values[0])
        records = self._all_records(self.keys)
        for device in devices if says_so and not _are_distinct(records) else ():
            if _are_distinct(apart := self._all_records(keys := [device, *self.keys])):
                self.keys, records = keys, apart
                break
        self._stored, interval = _in_time_order(records)
        tags = Counter(each.tag for each in records)
        if not 1 < len(tags) < len(records) / 2:
            return False
        # Modes, or the kinds of a list of events, take turns evenly. Tags come all at once.
        steps = np.diff(sorted(each.stamp for each in records))
        at_once = np.mean(steps == 0) > 0.25 or np.mean(steps < 0.1 * interval / len(tags)) > 0.4
        if not (says_so or (at_once and _are_distinct(records))):
            return False
        codes = Counter(each.quality for each in records if _CODE.fullmatch(each.quality))
        good = self.reading.good or max(codes, key=codes.__getitem__, default=None)
        self.reading = replace(self.reading, scan=0.8 * interval, good=good)
        return self.expect(tags)

    def _all_records(self, keys: Sequence[str]) -> list[_Record]:
        self._has_strays = False
        return [each for block in self._long.blocks() for each in self._records(block, keys)]

    def _records(self, block: RawBlock, keys: Sequence[str]) -> list[_Record]:
        def column(name: str | None) -> list[str]:
            return texts(self._long.column(block, name)) if name else [""] * len(stamps)

        stamps = self._clock.stamps(block).tolist()
        tags, qualities = _names(map(column, keys)), column(self._quality)
        values, *others = map(column, self._values)
        for other in others:
            values = [b if is_missing(a) else a for a, b in zip(values, other, strict=True)]
        times = zip(*map(column, self._clock.columns), strict=True)
        lines = block.lines or [0] * len(stamps)
        records = map(_Record, stamps, tags, values, qualities, times, lines)
        kept = [each for each in records if each.tag and not math.isnan(each.stamp)]
        self._has_strays |= len(kept) < len(stamps)
        return kept

    def _arrivals(self) -> Iterator[tuple[Sequence[_Record], Origin | None]]:
        """Records in time order, with their origin. Those sorted by tag must all have come."""
        held, origin, is_by_tag = self._stored, None, None if len(self._tags) > 1 else False
        for block in self._long.blocks() if self.is_live else ():
            held, origin = [*held, *self._records(block, self.keys)], block.origin
            if is_by_tag is None:  # then the time goes back where the second tag starts
                steps = (b.stamp - a.stamp for a, b in pairwise(held) if a.tag != b.tag)
                is_by_tag = next((step < -self.reading.scan for step in steps), None)
            if is_by_tag is False:
                yield held, origin
                held = []
        held = _in_time_order(held)[0] if self.is_live else held
        for start in range(0, len(held), size := min(2**16, 4 * self.block_rows)):
            yield held[start : start + size], origin

    def _blocks(self) -> Iterator[RawBlock]:
        """A row is one scan. It ends when it has every tag, a tag comes again, or time moves on."""
        scan, origin = dict[int, _Record](), None
        place_of = functools.lru_cache(2**16)(lambda tag: self._tags.get(key(tag)))
        for records, latest in self._arrivals():
            if self._has_strays:
                self.remark("Lines without a tag or a time belong to no row, and were skipped.")
            if scan and origin and latest and origin.file != latest.file:
                yield self._block_of([scan], origin)
                scan = {}
            scans, origin = [scan], latest
            for record in records:
                if (place := place_of(record.tag)) is not None:
                    first = next(iter(scan.values()), record)
                    if place in scan or abs(record.stamp - first.stamp) > self.reading.scan:
                        scans.append(scan := {})
                    scan[place] = record
            if len(scan) == len(self._tags):
                scans.append(scan := {})
            if scans[:-1]:
                yield self._block_of(scans[:-1], origin)
        if scan:
            yield self._block_of([scan], origin)

    def _block_of(self, scans: Sequence[dict[int, _Record]], origin: Origin | None) -> RawBlock:
        rows = []
        for scan in scans:
            values = [self._value(scan[i]) if i in scan else "" for i in self._tags.values()]
            records = list(scan.values())
            rows.append(RawRow(records[-1].line, [*records[0].time, *values]))
        block = cells_of(rows, self.width, {})
        return block._replace(lines=block.lines if rows[0].line else (), origin=origin)

    def _value(self, record: _Record) -> str:
        """The reading, or a gap if the historian does not vouch for it."""
        quality, good = record.quality, self.reading.good
        is_bad = bool(_BAD.search(quality))
        if quality.isdecimal() and good and good.isdecimal():  # OPC's codes are good from 192 on
            is_bad = min(int(quality), 192) != min(int(good), 192)
        elif quality.lower() in ("true", "false"):
            is_bad = quality.lower() != (good or "true").lower()
        return f"of quality {quality}" if is_bad else record.value


def _are_distinct(records: Sequence[_Record]) -> bool:
    return len({(each.stamp, each.tag) for each in records}) > 0.9 * len(records)


def _in_time_order(records: Sequence[_Record]) -> tuple[list[_Record], float]:
    """And the usual interval of the most frequent tag. A repeated hour stays apart."""
    by_tag = defaultdict(list)
    for record in records:
        by_tag[record.tag].append(record)
    keyed, intervals = list[tuple[float, bool, _Record]](), list[float]()
    for own in by_tag.values():
        if (order := time_order(np.array([each.stamp for each in own]))) is not None:
            own = [own[i] for i in order]
        latest = np.maximum.accumulate([each.stamp for each in own])
        steps = np.diff(latest, prepend=-np.inf)
        keyed += zip(latest.tolist(), (steps == 0).tolist(), own, strict=True)
        intervals += [np.median(steps[1:])] if len(own) > 2 else []
    keyed.sort(key=lambda each: (each[0], each[1], each[2].stamp))
    return [record for _, _, record in keyed], float(min(intervals, default=0))
