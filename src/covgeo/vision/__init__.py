"""Visual inspection: find defects after seeing good parts only."""

from covgeo._errors import needs_extra as _needs_extra

# torch is imported only when a backbone is loaded, since an exported model is scored without it.
with _needs_extra("vision", "Visual inspection"):
    from covgeo.vision._mixture import PatchMixture
    from covgeo.vision._padim import PaDiM

__all__ = ["PaDiM", "PatchMixture"]
