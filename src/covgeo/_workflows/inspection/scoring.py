"""Scoring a batch of images, or watching a folder for them."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from covgeo._errors import warn
from covgeo._workflows.inspection.ledger import LEDGER, ledger_of
from covgeo._workflows.inspection.model_files import Progress
from covgeo._workflows.inspection.output_folder import OutputFolder
from covgeo.vision._engine import (
    Arrivals,
    DefectDetector,
    Evaluation,
    InspectedPart,
    Page,
    UnreadableImageError,
    facts,
    find_images,
    judged_pages,
    prepare,
    rate_of,
    report,
    split_of,
)

_POLL = 0.1  # seconds between two looks at a watched folder
_REPORT_EVERY = 10  # seconds: drawing the report must not hold up a line


def score(
    model: DefectDetector,
    inputs: Sequence[Path],
    output: Path,
    masks: bool,
    check: bool,
    progress: Progress,
) -> dict[str, Any]:
    """Score one folder, which may hold labels, or any number of files and folders."""
    if (output / LEDGER).exists():
        raise ValueError(
            f"{output} holds the verdicts of a watch, which this run would replace. Give another "
            "folder, or add --watch to go on."
        )
    if len(inputs) == 1 and (folder := inputs[0]).is_dir():
        tested = split_of(folder, "test")
        paths, evaluation = find_images(tested), Evaluation(tested)
    else:
        (folder, paths), evaluation = _gathered(inputs), None
    lot = _Lot(model, folder, OutputFolder(output), masks, evaluation)
    for path in progress(paths, f"Scoring {len(paths)} files"):
        lot.add(lot.inspect(path))
    # A whole folder of unreadable files is bad input, unless the caller asked for a verdict on it.
    if evaluation and not check and all(part.problem for part in lot.parts):
        raise ValueError(f"None of the images in {folder} could be read.")
    lot.results.write_tables(lot.worst_first())
    return lot.report()


def watch(
    model: DefectDetector,
    folder: Path,
    output: Path,
    masks: bool,
    stopped: Callable[[], bool],
    started: Callable[[int], None],
    tell: Callable[[InspectedPart], None],
) -> dict[str, Any]:
    """Score what is in the folder and what arrives there, and `tell` each verdict once written.

    An earlier watch into `output` is continued, and `started` gets the number of its verdicts.
    """
    arrivals = Arrivals(folder)
    arrivals.waiting()  # which refuses a wrong folder before anything is written
    prepare(model)
    with ledger_of(output) as ledger:
        lot = _Lot(model, folder, OutputFolder(output), masks, None)
        for stamp, parts in ledger.entries:
            path = folder / parts[0].path
            if stamp or not path.exists():  # else its turn never came, and comes now
                lot.add(parts)
                lot.results.keep(place for part in parts for place in (part.heat_map, part.mask))
                arrivals.skip(path, stamp)
        lot.results.write_tables(lot.parts)
        lot.report()
        started(len(lot.parts))

        def record(stamp: Any, parts: Sequence[InspectedPart]) -> None:
            ledger.append(stamp, parts)
            if not (lot.add(parts) and lot.results.append_rows(parts)):
                lot.results.write_tables(lot.parts)
            for part in parts:
                tell(part)

        due, fresh, ready = 0.0, False, arrivals.finished()
        while not stopped():
            if arrival := next(ready, None):
                path, stamp = arrival
                record(stamp, lot.inspect(path))
                fresh = True
            else:
                time.sleep(_POLL)
                ready = arrivals.finished()
            if fresh and time.monotonic() > due:
                lot.report()
                due, fresh = time.monotonic() + _REPORT_EVERY, False
        for path in arrivals.waiting():
            record(None, [lot.unjudged(path, "The watch ended before this file was inspected.")])
        return lot.report()


def _gathered(inputs: Sequence[Path]) -> tuple[Path, list[Path]]:
    """The deepest folder that holds all the inputs, and their images, each once."""
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
    whole = [Path(os.path.abspath(path)) for path in inputs]
    images = (image for path in whole for image in (find_images(path) if path.is_dir() else [path]))
    top = os.path.commonpath([path if path.is_dir() else path.parent for path in whole])
    return Path(top), list(dict.fromkeys(images))


class _Lot:
    """The parts that have been seen, and the pictures and the report of them."""

    def __init__(
        self,
        model: DefectDetector,
        folder: Path,
        results: OutputFolder,
        masks: bool,
        truth: Evaluation | None,
    ) -> None:
        self._model, self._folder, self._masks, self._truth = model, folder, masks, truth
        self.results, self._threshold = results, model.threshold
        self._files: dict[tuple[Path, int], Sequence[InspectedPart]] = {}
        self._shots: Counter[Path] = Counter()

    @property
    def parts(self) -> list[InspectedPart]:
        return [part for parts in self._files.values() for part in parts]

    def worst_first(self) -> list[InspectedPart]:
        """After those that could not be judged."""
        return sorted(self.parts, key=lambda part: (not part.problem, -(part.score or 0)))

    def add(self, parts: Sequence[InspectedPart]) -> bool:
        """Take the pages of one file, and say whether they are new rather than a replacement.

        A rewritten file is another part, unless it could not be read before.
        """
        path, shot = key = parts[0].path, parts[0].shot
        replaced, self._files[key] = self._files.pop(key, None), parts
        if not all(part.problem for part in parts):
            self._shots[path] = shot
        return not replaced

    def inspect(self, path: Path) -> list[InspectedPart]:
        parts = []
        for page, view in judged_pages(self._model, path, self._threshold):
            if isinstance(view, UnreadableImageError):
                warn(f"{view} It is not inspected, and counts as rejected.")
                parts.append(self.unjudged(page, str(view)))
                continue
            levels = view.levels
            part = self._part(page)._replace(
                score=levels.score,
                defects=levels.defects(),
                flawed=self._truth.add(page, levels) if self._truth else None,
            )
            self.results.save(view.heat_map(), part.heat_map)
            if self._masks:
                self.results.save(Image.fromarray(levels.mask()).convert("L"), part.mask)
            parts.append(part)
        return parts

    def unjudged(self, source: Any, problem: str) -> InspectedPart:
        return self._part(source)._replace(problem=problem)

    def _part(self, source: Any) -> InspectedPart:
        path = Path(source).relative_to(self._folder)
        page = source.number if isinstance(source, Page) else None
        return InspectedPart(path, page, self._shots[path] + 1, self._threshold)

    def report(self) -> dict[str, Any]:
        """Write the report, and return the summary."""
        parts = self.worst_first()
        scored = [part for part in parts if not part.problem]
        summary = {
            **dict(_mistakes(scored)),
            "images": len(scored),
            "defective": sum(part.rejected for part in scored),
            "unreadable": len(parts) - len(scored),
            "threshold": self._threshold,
            "false_alarm_rate": rate_of(self._model),
            **(self._truth.aurocs() if self._truth else {}),
        }
        title, good_scores = str(self._folder), self._model.good_scores
        self.results.write_report(
            report(title, parts, self._threshold, good_scores, facts(summary))
        )
        return summary


def _mistakes(parts: Sequence[InspectedPart]) -> Iterator[tuple[str, int]]:
    if any(part.flawed is not None for part in parts):
        yield "escapes", sum(part.escaped for part in parts)
        yield "labelled_defective", sum(part.flawed is True for part in parts)
        yield "false_rejects", sum(part.falsely_rejected for part in parts)
        yield "labelled_good", sum(part.flawed is False for part in parts)
