"""What other packages may use of `covariance`, beyond its public names."""

from covgeo.covariance._calibration import HeldOutLaw, fence
from covgeo.covariance._distance_law import DistanceLaw
from covgeo.covariance._epochs import (
    Epochs,
    as_bands,
    as_epochs,
    check_rate,
    check_signals,
    refuse_non_finite,
    sensor_kinds,
)
from covgeo.covariance._folds import borne_out, contiguous_folds, purged, trial_starts
from covgeo.covariance._sensors import (
    brain_channels,
    electrodes,
    good_channels,
    is_trigger,
    kinds_by_size,
)
from covgeo.covariance._shrinkage import (
    check_shrinkage,
    kind_levels,
    ledoit_wolf_amount,
    toward_diagonal,
    toward_identity,
    unit_free_amount,
)
from covgeo.covariance._signals import (
    check_settings,
    estimate,
    evoked_covariances,
    shrinks,
)
from covgeo.covariance._subspace import (
    Remedy,
    common_subspace,
    filtered,
    leave,
    rank_remedy,
    shared_subspace,
    spanned_subspace,
    total_covariance,
    why_singular,
    without_rounding,
)
from covgeo.covariance._timeline import (
    Timeline,
    classes_of,
    event_listing,
    timeline,
    trigger_channels,
)
from covgeo.covariance._triggers import trigger_events
from covgeo.covariance._whitening import packed_whitening, report, whitening

__all__ = [
    "DistanceLaw",
    "Epochs",
    "HeldOutLaw",
    "Remedy",
    "Timeline",
    "as_bands",
    "as_epochs",
    "borne_out",
    "brain_channels",
    "check_rate",
    "check_settings",
    "check_shrinkage",
    "check_signals",
    "classes_of",
    "common_subspace",
    "contiguous_folds",
    "electrodes",
    "estimate",
    "event_listing",
    "evoked_covariances",
    "fence",
    "filtered",
    "good_channels",
    "is_trigger",
    "kind_levels",
    "kinds_by_size",
    "leave",
    "ledoit_wolf_amount",
    "packed_whitening",
    "purged",
    "rank_remedy",
    "refuse_non_finite",
    "report",
    "sensor_kinds",
    "shared_subspace",
    "shrinks",
    "spanned_subspace",
    "timeline",
    "total_covariance",
    "toward_diagonal",
    "toward_identity",
    "trial_starts",
    "trigger_channels",
    "trigger_events",
    "unit_free_amount",
    "whitening",
    "why_singular",
    "without_rounding",
]
