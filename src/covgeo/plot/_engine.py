"""What other packages may use of the inside of `plot`."""

from covgeo.plot._axes import literal

__all__ = ["literal"]
