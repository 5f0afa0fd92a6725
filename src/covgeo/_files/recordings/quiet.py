"""Keeping MNE's remarks out of a command's results."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_DEALT_WITH = (
    ".*(naming conventions|has multiple events|'boundary' events|be preloaded"
    "|different (high|low)pass|expanding outside the data range|chronologically)"
)


@contextmanager
def quiet() -> Iterator[None]:
    """MNE logs to standard output, where results go. Its warnings still reach the user."""
    import mne

    logger = logging.getLogger("mne")
    logger.addFilter(silence := lambda _: False)
    try:
        with mne.use_log_level("warning"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", _DEALT_WITH)
            yield
    finally:
        logger.removeFilter(silence)
