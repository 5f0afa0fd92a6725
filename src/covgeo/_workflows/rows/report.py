"""What a job on rows tells the user, gathered in bounded memory as the blocks go by."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covgeo._errors import listing
from covgeo._files.gaps import Gaps
from covgeo._files.tables import Block
from covgeo._findings import Finding
from covgeo._workflows.rows.matching import Matched

_log = logging.getLogger("covgeo")
# These say what was done, and the result is right. Any other kind is shown as a warning.
_REMARKS = {"reading", "order", "restart", "far", "constant", "gaps", "offset", "serial"}
_UNCLEAR = {"dead", "lost", "offset", "unjudged", "unwatched"}  # which fail `--check`
_FINDINGS_KEPT, _PROBLEMS_KEPT = 100, 10


class Report:
    """The terminal, `--json` and `--check` all read it. Give `hear` to `listening`."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.place: Callable[[int], tuple[int, str]] | None = None  # see `Finding.placed`
        self.rows = self.unscored = self.flagged = 0
        self.problems: list[str] = []
        self._kinds: set[str] = set()
        self._gaps = Gaps([])
        self._columns: dict[str, Any] = {}

    def hear(self, finding: Finding) -> None:
        if (finding := finding.placed(self.place)) in self.findings:
            return
        self._kinds.add(finding.kind)
        self.findings += [finding][: _FINDINGS_KEPT - len(self.findings)]
        _log.info("Warning: " * (finding.kind not in _REMARKS) + finding.message)

    def use(self, tables: Sequence[Matched], why: dict[str, str] | None = None) -> None:
        """Say which columns are used, and why each of the others is not."""
        used, unused = tables[0].features, dict[str, str]()
        for table, features, _ in tables:
            reasons, taken = table.unused | (why or {}), set(features)
            unused |= {n: reasons.get(n, "left out") for n in table.names if n not in taken}
        self._columns, self._gaps = {"used": used, "not_used": unused}, Gaps(used)
        _log.info(f"Using {counted(len(used), 'column')}: {listing(used, 50)}")
        if unused:
            _log.info(f"Not used: {listing([f'{n} ({why})' for n, why in unused.items()], 50)}")

    def add(self, values: np.ndarray, flagged: int = 0, unscored: int = 0) -> None:
        self.rows += len(values)
        self.flagged += flagged
        self.unscored += unscored
        self._gaps.add(values)

    def explain(self, block: Block, prefix: str = "") -> np.ndarray:
        """A block's `problem` column."""
        column = np.full(len(block.values), None)
        if block.problems:
            column[list(block.problems)] = texts = list(block.problems.values())
            self.problems += [
                prefix + text for text in texts[: _PROBLEMS_KEPT - len(self.problems)]
            ]
        return column

    def finish(self) -> None:
        """Note what only all the rows show."""
        if self.rows and self.unscored == self.rows and "unjudged" not in self._kinds:
            raise ValueError(f"No row could be scored. {' '.join(self.problems[:1])}")
        causes = {text.partition(": ")[2]: text for text in reversed(self.problems)}
        examples = "".join(f"\n  {text}" for text in reversed(causes.values()))
        if gaps := self._gaps.by_column():
            message = f"{self._gaps.sentence()} A row with gaps counts with its other cells."
            self.hear(Finding("gaps", message + examples * (not self.unscored), tuple(gaps)))
        if dead := tuple(name for name, count in gaps.items() if count == self.rows):
            self.hear(Finding("dead", f"There is no reading at all of {listing(dead)}.", dead))
        if self.unscored:
            message = f"{self.unscored:,} of {counted(self.rows, 'row')} could not be scored."
            self.hear(Finding("unjudged", message + examples, count=self.unscored))

    @property
    def is_clear(self) -> bool:
        """Whether nothing was flagged, and every row and column could be judged."""
        return not (self.flagged or self._kinds & _UNCLEAR)

    def summary(self) -> dict[str, Any]:
        return self._columns | {
            "rows": self.rows,
            "unscored": self.unscored,
            "gaps": self._gaps.by_column(),
            "problems": self.problems,
            "findings": list(map(vars, self.findings)),
        }

    def headline(self, noun: str, rate: float, detail: str, ignored: int = 0) -> str:
        scored = self.rows - self.unscored - ignored
        return (
            f"{counted(self.flagged, noun)} in {counted(scored, 'row')}{detail}. "
            f"Normal rows would give about {rate * scored:,.1f}."
            + f" {self.unscored:,} more could not be scored." * bool(self.unscored)
            + f" {ignored:,} more were ignored." * bool(ignored)
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
