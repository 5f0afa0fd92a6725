"""Visual inspection: find defects after seeing good parts only."""

from covgeo._errors import needs_extra as _needs_extra

with _needs_extra("vision", "Visual inspection"):
    from covgeo.vision._padim import PaDiM

__all__ = ["PaDiM"]
