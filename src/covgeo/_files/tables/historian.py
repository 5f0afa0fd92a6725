"""A historian's long table, with a line for each tag and time, as the wide table it stands for."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from covgeo._arrays.times import time_order
from covgeo._files.live import Origin
from covgeo._files.tables.cells import FLAGS, is_missing, key, quantity, texts
from covgeo._files.tables.clock import TIME_NAME, Clock
from covgeo._files.tables.layout import Row
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import Cells, Source, cells_of

_TAG = re.compile(
    r"(?i)_?(tag|var(iable)?|entity|sensor|point|metric|param(eter)?|signal|channel|item|field|)"
    r"[ _.]?(name|id|index|path|)"
)
_VALUE = re.compile(r"(?i)(_|var|tag|sensor)?[ _]?(val|value|state|reading|wert)")
_QUALITY = re.compile(r"(?i).*(quality|validity|status|flag).*")
_BAD = re.compile(r"(?i)bad|uncertain|invalid|fail|error|questionable|false")


class _Record(NamedTuple):
    stamp: float
    tag: str
    value: str
    quality: str
    time: Sequence[str]
    line: int


def widened(
    source: Source, clock: Clock, fitted: Reading, needs: Sequence[str], named: Collection[str]
) -> Source | None:
    """The wide table, if `source` is a long one whose tags and values are not asked for as such."""
    if not clock.columns or not 3 <= source.width <= 20:
        return None
    others = [n for n in source.names if n not in clock.columns and not TIME_NAME.search(n)]
    quality = next(filter(_QUALITY.fullmatch, others), None)
    sample = {n: texts(source.column(source.sample, n)) for n in others if n != quality}
    numeric = [n for n, column in sample.items() if _has_readings(column[:100])]
    wanted = set(map(key, needs))
    tags = [n for n, column in sample.items() if wanted.intersection(map(key, column[:100]))]
    tags = tags or [n for n in sample if _TAG.fullmatch(n) and key(n) != "id"]
    tags = tags or [n for n in sample if n not in numeric]
    if not tags:
        return None
    tag = max(tags, key=lambda name: len(set(sample[name])))
    numeric = [n for n in numeric if n != tag and not re.search(r"(?i)(\b|_)id$|^column_1$", n)]
    values = list(filter(_VALUE.fullmatch, sample)) if _TAG.fullmatch(tag) else []
    values = [name for name in values if name in numeric or not numeric] or numeric
    if len(values) != 1 or {key(tag), key(values[0])} & {*wanted, *map(key, named)}:
        return None
    wide = _Wide(source, clock, fitted, (tag, values[0], quality))
    if not (wide.expect([*needs, *named]) if source.is_live else wide.gather()):
        return None
    source.remark(
        f"Read as a long table, with a column of {values[0]!r} for each {tag!r}. "
        f"To take its lines as they are: --exclude {tag}"
    )
    return wide


def _has_readings(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(bool(quantity(c)[0]) or c.lower() in FLAGS for c in filled) >= len(filled) > 0


class _Wide(Source):
    def __init__(
        self, source: Source, clock: Clock, fitted: Reading, roles: tuple[str, str, str | None]
    ) -> None:
        reading = replace(source.reading, scan=fitted.scan, good=fitted.good)
        super().__init__(source.path, source.name, reading)
        self._long, self._clock, self._roles = source, clock, roles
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

    def gather(self) -> bool:
        """Read a stored table into time order, and say whether its lines are readings of tags."""
        records = [each for block in self._long.blocks() for each in self._records(block)]
        self._stored, interval = _in_time_order(records)
        tags, count = Counter(each.tag for each in records), len(records)
        # Modes, or the kinds of a list of events, take turns at different times. Tags share them.
        shared = len({each.stamp for each in records}) < 0.75 * count
        distinct = len({(each.stamp, each.tag) for each in records}) > 0.9 * count
        says_so = _TAG.fullmatch(self._roles[0]) and _VALUE.fullmatch(self._roles[1])
        if not (1 < len(tags) < count / 2 and (says_so or (shared and distinct))):
            return False
        codes = Counter(each.quality for each in records if each.quality.isdecimal())
        good = self.reading.good or max(codes, key=codes.__getitem__, default=None)
        self.reading = replace(self.reading, scan=0.8 * interval, good=good)
        return self.expect(tags)

    def _records(self, block: Cells) -> list[_Record]:
        def column(name: str | None) -> list[str]:
            return texts(self._long.column(block, name)) if name else [""] * len(stamps)

        stamps = self._clock.stamps(block).tolist()
        tags, values, qualities = map(column, self._roles)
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
            held, origin = [*held, *self._records(block)], block.origin
            if is_by_tag is None:  # then the time goes back where the second tag starts
                steps = (b.stamp - a.stamp for a, b in pairwise(held) if a.tag != b.tag)
                is_by_tag = next((step < -self.reading.scan for step in steps), None)
            if is_by_tag is False:
                yield held, origin
                held = []
        held = _in_time_order(held)[0] if self.is_live else held
        for start in range(0, len(held), size := min(2**16, 4 * self.block_rows)):
            yield held[start : start + size], origin

    def _blocks(self) -> Iterator[Cells]:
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

    def _block_of(self, scans: Sequence[dict[int, _Record]], origin: Origin | None) -> Cells:
        rows = []
        for scan in scans:
            values = [self._value(scan[i]) if i in scan else "" for i in self._tags.values()]
            records = list(scan.values())
            rows.append(Row(records[-1].line, [*records[0].time, *values]))
        block = cells_of(rows, self.width, {})
        return block._replace(lines=block.lines if rows[0].line else (), origin=origin)

    def _value(self, record: _Record) -> str:
        """The reading, or a gap if the historian does not vouch for it."""
        quality, good = record.quality, self.reading.good
        is_bad = bool(_BAD.search(quality))
        if quality.isdecimal() and good and good.isdecimal():  # OPC's codes are good from 192 on
            is_bad = min(int(quality), 192) != min(int(good), 192)
        return f"of quality {quality}" if is_bad else record.value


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
