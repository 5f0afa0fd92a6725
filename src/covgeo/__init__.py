"""Covariance geometry: from raw samples to decisions, fast and never silently wrong."""

import lazy_loader as _lazy

__version__ = "0.3.0"
__getattr__, __dir__, _ = _lazy.attach_stub(__name__, __file__)
# Without the subpackages, or `from covgeo import *` would need every extra.
__all__ = ["NotPositiveDefiniteError", "load", "precompile", "save", "set_num_threads"]
