"""The static page that shows a run. "Rejected" is always the verdict, and "defective" the label."""

import io
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covgeo.vision._heat_maps import HIGH, LOW, OVER, UNDER
from covgeo.vision._parts import InspectedPart, as_text
from covgeo.vision._threshold import trade_offs

_UNDER, _OVER = "#2b6cb0", "#c53030"
_GOOD, _FLAWED = "#2f9e8f", "#6b46c1"  # labels have colours of their own, unlike any verdict's
_MOST_CARDS = 1000  # in a section: a browser stalls on a whole shift

_FACTS = {
    "escapes": ("Escapes", "{escapes:,} of {labelled_defective:,} defective"),
    "false_rejects": ("False rejects", "{false_rejects:,} of {labelled_good:,} good"),
    "images": ("Images", "{images:,}"),
    "defective": ("Rejected", "{defective:,}"),
    "unreadable": ("Unreadable", "{unreadable:,}"),
    "threshold": ("Threshold", "{threshold:.4g}"),
    "false_alarm_rate": ("False-alarm rate", "{false_alarm_rate:.2%}"),
    "image_auroc": ("Image AUROC", "{image_auroc:.4f}"),
    "pixel_auroc": ("Pixel AUROC", "{pixel_auroc:.4f}"),
}


def facts(summary: Mapping[str, Any]) -> dict[str, str]:
    """A summary in words, for the page and the terminal."""
    shown = (_FACTS[key] for key in _FACTS if key in summary)
    return {label: text.format_map(summary) for label, text in shown}


def report(
    title: str,
    parts: Sequence[InspectedPart],
    threshold: float,
    good_scores: np.ndarray,
    facts: Mapping[str, str],
) -> str:
    """The page, with `parts` in the order given. It has no script and needs no network."""
    scored = [part for part in parts if not part.problem]
    right = [part for part in scored if not (part.escaped or part.falsely_rejected)]
    other = "other " * (len(right) < len(scored))
    sections = {
        "Escapes: labelled defective, but passed": [part for part in scored if part.escaped],
        "False rejects: labelled good, but rejected": [p for p in scored if p.falsely_rejected],
        f"{other}rejected parts".capitalize(): [part for part in right if part.rejected],
        f"{other}parts that passed".capitalize(): [part for part in right if not part.rejected],
    }
    good, flawed = ([p.score for p in scored if p.flawed is label] for label in (False, True))
    # A restarted watch may hold the verdicts of another model, whose scores are on another scale.
    current = [part for part in scored if part.threshold == threshold]
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {
        "text": as_text,
        "figure": "{:.4g}".format,
        "address": lambda path: quote(os.fsencode(path.as_posix())),
    }
    return pages.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        title=title,
        facts=facts,
        problems=[part for part in parts if part.problem],
        histogram=_distribution(current, good_scores, threshold),
        earlier=len(scored) - len(current),
        choices=trade_offs(np.array(good), np.array(flawed), threshold) if good and flawed else [],
        labelled={"good": len(good), "defective": len(flawed)},
        threshold=threshold,
        scale={"low": LOW, "high": HIGH, "under": UNDER, "over": OVER},
        sections=sections,
        most=_MOST_CARDS,
    )


def _distribution(parts: Sequence[InspectedPart], good_scores: np.ndarray, threshold: float) -> str:
    """A histogram as SVG. The threshold is an edge, so that no bar holds both verdicts."""
    scores = np.array([part.score for part in parts], float)
    labels = np.array([part.flawed for part in parts], float)  # NaN where there is none
    if np.isnan(labels).all():
        kinds = [
            ("passed", _UNDER, scores <= threshold),
            ("rejected", _OVER, scores > threshold),
        ]
    else:
        kinds = [
            ("labelled good", _GOOD, labels == 0),
            ("labelled defective", _FLAWED, labels == 1),
        ]
        kinds += [("no label", "0.7", np.isnan(labels))] * bool(np.isnan(labels).any())
    names, colours, chosen = zip(*kinds, strict=True)
    both = np.concatenate([scores, good_scores, [threshold]])
    width = np.ptp(both) / 50 or 1
    first, last = (np.array([both.min(), both.max()]) - threshold) // width
    edges = threshold + width * np.arange(first - 1, last + 2)
    figure = Figure(figsize=(10, 3), layout="constrained")
    axes = figure.add_subplot()
    axes.hist([scores[each] for each in chosen], edges, color=colours, label=names, stacked=True)
    weights = np.full(len(good_scores), (np.count_nonzero(chosen[0]) or 1) / len(good_scores))
    label = "good training images (held out, scaled)"
    axes.hist(good_scores, edges, weights=weights, histtype="step", color="0.45", label=label)
    axes.axvline(
        threshold,
        color="black",
        linestyle="--",
        label=f"threshold {threshold:.4g}: rejected to the right",
    )
    axes.set(xlabel="Score", ylabel="Images")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    drawing = io.StringIO()
    figure.savefig(
        drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return drawing.getvalue()[drawing.getvalue().index("<svg") :]
