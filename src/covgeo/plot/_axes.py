"""What the drawing functions share."""

from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def literal(text: object) -> str:
    """A user's text, escaped so that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
