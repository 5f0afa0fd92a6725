"""Heat maps on one colour scale, and the static page that shows them."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from scipy.ndimage import binary_dilation

from covgeo.vision._images import HEAT_MAPS, resampled, resized

# Colours run over these multiples of the threshold, so they mean the same in every image and run.
_LOW, _HIGH = 0.75, 2.0
_COLOURS = colormaps["autumn_r"]
_LONGEST_SIDE = 512
_PASSED, _DEFECTIVE = "#2b6cb0", "#c53030"


class Part(NamedTuple):
    """One scored image. Its path is relative to the folder that was scored."""

    path: Path
    score: float
    defective: bool

    @property
    def name(self) -> str:
        return as_text(self.path.as_posix())

    @property
    def heat_map(self) -> Path:
        """The old suffix stays, or a.png and a.jpg would share a file."""
        name = f"{self.path.name}.png"
        if len(encoded := os.fsencode(name)) > 255:  # the longest name that file systems take
            name = f"{name[:40]}-{hashlib.sha256(encoded).hexdigest()[:16]}.png"
        return Path(HEAT_MAPS, self.path.parent, name)


def as_text(name: str) -> str:
    """Bytes of a file name that are not UTF-8 are spelled out, as in `caf\\xe9.png`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def overlay(image: np.ndarray, anomaly_map: np.ndarray, threshold: float) -> Image.Image:
    """The image, tinted by its map and outlined where that passes the threshold."""
    scale = min(1, _LONGEST_SIDE / max(image.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    levels = resampled(anomaly_map, height, width)
    ratio = levels / max(threshold, 1e-30)
    colour = _COLOURS((ratio - _LOW) / (_HIGH - _LOW))[..., :3]
    opacity = np.interp(ratio, [_LOW, 1], [0, 0.45])[..., None]
    picture = resized(image, height, width) * (1 - opacity) + colour * opacity
    picture[binary_dilation(ratio > 1) & (ratio <= 1)] = 1, 0, 0
    return Image.fromarray(np.rint(255 * picture).astype(np.uint8))


def page(
    title: str,
    parts: Sequence[Part],
    unreadable: Sequence[str],
    threshold: float,
    good_scores: np.ndarray,
    facts: Mapping[str, str],
) -> str:
    """The report, with `parts` in the order given. It has no script and needs no network."""
    problems = "".join(f"<li>{escape(as_text(problem))}</li>" for problem in unreadable)
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(as_text(title)),
        facts="\n".join(
            f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
            for name, value in facts.items()
        ),
        problems=problems and f"<h2>Not inspected</h2><ul>{problems}</ul>",
        distribution=_distribution(
            np.array([part.score for part in parts]), good_scores, threshold
        ),
        colours=", ".join(map(to_hex, _COLOURS(np.linspace(0, 1, 5)))),
        low=f"{_LOW * threshold:.4g}",
        threshold=f"{threshold:.4g}",
        high=f"{_HIGH * threshold:.4g}",
        threshold_share=f"{(1 - _LOW) / (_HIGH - _LOW):.0%}",
        parts="\n".join(map(_card, parts)),
    )


def _card(part: Part) -> str:
    verdict = "defective" if part.defective else "passed"
    address = quote(os.fsencode(part.heat_map.as_posix()))
    return (
        f'<figure class="{verdict}"><a href="{address}">'
        f'<img src="{address}" alt="Heat map" loading="lazy"></a><figcaption>'
        f"<b>{part.score:.4g} {verdict}</b><bdi>{escape(part.name)}</bdi></figcaption></figure>"
    )


def _distribution(scores: np.ndarray, good_scores: np.ndarray, threshold: float) -> str:
    """A histogram as SVG. The threshold is an edge, so that no bar holds both verdicts."""
    both = np.concatenate([scores, good_scores])
    width = np.ptp(both) / 50 or 1
    first, last = (np.array([both.min(), both.max()]) - threshold) // width
    edges = threshold + width * np.arange(first - 1, last + 2)
    figure = Figure(figsize=(10, 3), layout="constrained")
    axes = figure.add_subplot()
    axes.hist(scores[scores <= threshold], edges, color=_PASSED, label="passed")
    axes.hist(scores[scores > threshold], edges, color=_DEFECTIVE, label="defective")
    weights = np.full(
        len(good_scores), (np.count_nonzero(scores <= threshold) or 1) / len(good_scores)
    )
    label = "good training images (held out, scaled)"
    axes.hist(good_scores, edges, weights=weights, histtype="step", color="0.45", label=label)
    axes.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:.4g}")
    axes.set(xlabel="Score", ylabel="Images")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    drawing = io.StringIO()
    figure.savefig(
        drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return drawing.getvalue()[drawing.getvalue().index("<svg") :]
