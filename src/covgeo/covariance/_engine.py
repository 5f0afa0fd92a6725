"""What other packages may use of `covariance`, beyond its public names."""

from covgeo.covariance._calibration import HeldOutLaw, fence
from covgeo.covariance._distance_law import DistanceLaw
from covgeo.covariance._epochs import (
    Epochs,
    as_bands,
    as_epochs,
    check_rate,
    check_signals,
    good_channels,
    refuse_non_finite,
)
from covgeo.covariance._robust import LEFT_OUT, corrected, robust_support
from covgeo.covariance._shrinkage import (
    check_shrinkage,
    toward_diagonal,
    toward_identity,
    unit_free_amount,
)
from covgeo.covariance._signals import (
    check_settings,
    estimate,
    evoked_covariances,
    warn_of_drowning,
)
from covgeo.covariance._subspace import (
    filtered,
    leave,
    shared_subspace,
    total_covariance,
    without_rounding,
)
from covgeo.covariance._whitening import packed_whitening, report, whitening

__all__ = [
    "LEFT_OUT",
    "DistanceLaw",
    "Epochs",
    "HeldOutLaw",
    "as_bands",
    "as_epochs",
    "check_rate",
    "check_settings",
    "check_shrinkage",
    "check_signals",
    "corrected",
    "estimate",
    "evoked_covariances",
    "fence",
    "filtered",
    "good_channels",
    "leave",
    "packed_whitening",
    "refuse_non_finite",
    "report",
    "robust_support",
    "shared_subspace",
    "total_covariance",
    "toward_diagonal",
    "toward_identity",
    "unit_free_amount",
    "warn_of_drowning",
    "whitening",
    "without_rounding",
]
