"""Blocks of rows as numbers, and what only several show: their order, and a row of totals."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from covgeo._files.logs import Position

_BACKWARD = 5  # steps in a row, after which live rows are known to come newest first


class Block(NamedTuple):
    """Some rows of a table."""

    rows: np.ndarray  # their numbers in the file
    values: np.ndarray  # (rows, features) in float64: NaN in a gap, and all along a broken row
    text: list[list[str]]  # one list for each text column asked for
    problems: dict[int, str]  # by position in the block: "row 3 (line 5): column 'x' is empty"
    times: list[str] | None = None  # as they are written
    stamps: np.ndarray | None = None  # in seconds, or NaN
    position: Position | None = None  # how far a followed log has been read


def joined(blocks: Iterable[Block]) -> Block:
    rows, values, text, problems, times, stamps, _ = zip(*blocks, strict=True)
    starts, by_position = np.cumsum([0, *map(len, rows)]).tolist(), dict[int, str]()
    for start, own in zip(starts, problems, strict=False):
        by_position |= {start + i: why for i, why in own.items()}
    return Block(
        np.concatenate(rows),
        np.concatenate(values),
        [list(chain.from_iterable(column)) for column in zip(*text, strict=True)],
        by_position,
        times[0] and list(chain.from_iterable(times)),
        None if stamps[0] is None else np.concatenate(stamps),
    )


def taken(block: Block, order: np.ndarray) -> Block:
    """Some rows of a block that has times."""
    assert block.times and block.stamps is not None
    picked = order.tolist()
    *text, times = ([each[i] for i in picked] for each in (*block.text, block.times))
    problems = {i: block.problems[row] for i, row in enumerate(picked) if row in block.problems}
    return Block(block.rows[order], block.values[order], text, problems, times, block.stamps[order])


def with_direction(blocks: Iterable[Block]) -> Iterator[tuple[Block, bool]]:
    """Each block, and whether the rows have turned out to run backward in time."""
    steps, before = 0, math.nan
    for block in blocks:
        for stamp in np.asarray(block.stamps)[: 2 * _BACKWARD].tolist():
            steps = steps + 1 if stamp < before else steps if stamp == before else 0
            before = stamp
        yield block, steps >= _BACKWARD


class Totals:
    """Recognises a closing row of totals by its arithmetic, whatever its label."""

    def __init__(self) -> None:
        self.rows = 0
        self.sum: Any = 0.0
        self.largest: Any = 0.0

    @np.errstate(all="ignore")
    def ends(self, values: np.ndarray) -> bool:
        finite = np.where(np.isnan(values), 0, values)
        above, largest, last = self.sum, self.largest, finite[-1]
        if len(finite) > 1:
            above = above + finite[:-1].sum(axis=0)
            largest = np.maximum(largest, np.abs(finite[:-1]).max(axis=0))
        self.rows, self.sum = self.rows + len(values), above + last
        self.largest = np.maximum(largest, size := np.abs(last))
        # The tolerance allows for rows that were rounded after they were added up.
        agrees = np.abs(last - above) < 1e-4 * size
        is_most = self.rows > 5 and 2 * np.count_nonzero(agrees) > np.count_nonzero(last)
        return bool(is_most and (agrees & (size > 2 * largest)).any())
