"""What the workflows may use of `vision`, beyond its public names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from covgeo._errors import needs_extra
from covgeo.vision._defect_detector import DefectDetector
from covgeo.vision._defects import Defect, Levels
from covgeo.vision._exported import Exported
from covgeo.vision._heat_maps import View, contact_sheet
from covgeo.vision._images import (
    HEAT_MAPS,
    LEFT_OUT,
    MASKS,
    REPORT,
    Page,
    UnreadableImageError,
    find_images,
    read_pages,
)
from covgeo.vision._inspector import Inspector
from covgeo.vision._parts import InspectedPart, as_text
from covgeo.vision._report import facts, report
from covgeo.vision._truth import Evaluation, split_of
from covgeo.vision._watching import Arrivals, Stamp

__all__ = [
    "HEAT_MAPS",
    "LEFT_OUT",
    "MASKS",
    "REPORT",
    "Arrivals",
    "Defect",
    "DefectDetector",
    "Evaluation",
    "Exported",
    "InspectedPart",
    "Inspector",
    "Page",
    "Stamp",
    "UnreadableImageError",
    "as_text",
    "contact_sheet",
    "exported",
    "facts",
    "find_images",
    "judged_pages",
    "prepare",
    "rate_of",
    "report",
    "split_of",
    "unreadable_in",
]


def judged_pages(
    model: DefectDetector, path: Path, threshold: float
) -> Iterator[tuple[Any, View | UnreadableImageError]]:
    """Each page of a file, as a path or a `Page`, and what the model sees in it."""
    framing = model._framing
    for page, image in read_pages(path, framing.check):
        if isinstance(image, UnreadableImageError):
            yield page, image
        else:
            levels = Levels(model._map(image), image.shape, framing.region, threshold)
            yield page, View(image, levels, threshold, framing)


def prepare(model: DefectDetector) -> None:
    """Load the backbone and check it now, and not when the first part arrives."""
    if isinstance(model, Inspector):
        model._encoder()


def rate_of(model: DefectDetector) -> float:
    """The false-alarm rate that was asked for, or the one to expect of a chosen threshold."""
    if model._chosen_threshold is None:
        return model.false_alarm_rate
    return float((model.good_scores > model.threshold).sum() + 1) / (len(model.good_scores) + 1)


def unreadable_in(model: Inspector) -> int:
    """How many of the images that it was last fitted to could not be read."""
    return model._unreadable


def exported(model: Inspector) -> bytes:
    """The model as an ONNX file."""
    with needs_extra("vision", "Exporting a model"):
        from covgeo.vision._export import as_onnx
    return as_onnx(model)
