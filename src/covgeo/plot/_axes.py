"""What the drawing functions share."""

import re

from matplotlib.axes import Axes

# XML forbids most of these, so one would make an SVG unreadable. The last reverse their neighbours.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def literal(text: object, most: int = 60) -> str:
    """A user's text as one line of at most `most` characters, for matplotlib to draw as it is.

    Control characters are spelled out, as in "\\x1b", and dollars do not start mathematics.
    """
    shown = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text)[: most + 1])
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")
