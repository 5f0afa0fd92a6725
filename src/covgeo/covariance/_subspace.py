"""The directions in which a set of epochs holds signal, for steps that filter or project them."""

from typing import NamedTuple

import numpy as np

from covgeo._arrays.checks import diagonal, finite, representable
from covgeo._arrays.coercion import in_double, precision
from covgeo._arrays.samples import TILE
from covgeo._runtime.pool import map_tiles, spans
from covgeo.covariance._rounding import EMPTY, averaged, clears, excess, lost_part
from covgeo.covariance._signals import JUDGED_TILE, mixture, moments

_STRAY = 1e-4  # of the variance: an epoch with 1% of its amplitude outside has left a subspace
_ONE_UNIT = 1e3  # channels whose amplitudes differ by more are taken to be in different units


class Subspace(NamedTuple):
    """What all epochs share after a reference or ICA."""

    components: np.ndarray  # (rank, channels)
    outside: np.ndarray  # filters for the rest, scaled so that a typical epoch does not stray


class Remedy(NamedTuple):
    """What it takes for each epoch to have a positive definite covariance."""

    components: np.ndarray  # (rank, channels) to project on: the identity if nothing is lost
    reason: str  # why the projected epochs must also be shrunk, if they must


def total_covariance(epochs: np.ndarray) -> tuple[np.ndarray, bool]:
    """The covariance of epochs `(N, channels, times)` end to end, and whether it has full rank."""
    count, channels, times = epochs.shape

    @np.errstate(all="ignore")
    def work(part: slice) -> tuple[np.ndarray, ...]:
        joined = epochs[part].swapaxes(0, 1).astype(float, order="C").reshape(channels, -1)
        centred, covariance, bound = moments(joined, precision(epochs), count * times)
        mean = joined[:, 0] - centred[:, 0]
        return mean, covariance, 0 * covariance if bound is None else bound

    parts = spans(count, JUDGED_TILE // (channels * times))
    counts = np.array([part.stop - part.start for part in parts])
    means, covariances, bounds = map(np.stack, zip(*map_tiles(work, parts), strict=True))
    _, total = mixture(counts, means, covariances)
    representable(total, epochs, exact_zeros=True)
    return total, clears(total, bounds.mean(axis=0) + EMPTY * np.diag(total.diagonal()))


def rank_remedy(epochs: np.ndarray) -> Remedy:
    """Project away what all epochs `(N, channels, times)` have lost, and shrink if more is lost."""
    components = spanned_subspace([epochs]).components
    return Remedy(components, why_singular(epochs, components))


@np.errstate(all="ignore")
def why_singular(epochs: np.ndarray, components: np.ndarray) -> str:
    """Why some epochs do not fill the subspace of `components`, in a sentence, or else ""."""
    rank, times = len(components), epochs.shape[-1]
    if times <= rank:
        return f"The epochs have only {times:,} times for {rank:,} dimensions."
    covariances, bounds = _with_bounds(epochs, pooled=False)
    if rank < epochs.shape[1]:
        covariances, bounds = (components @ x @ components.conj().T for x in (covariances, bounds))
    bounds = bounds + EMPTY * covariances.real * np.eye(rank)
    if clears(covariances, bounds):
        return ""
    flat, _, values, _ = excess(covariances, bounds)
    count = max(1, (flat | (values <= 0)).any(axis=1).sum())
    return (
        f"{count:,} of {len(epochs):,} epochs have lost directions that others have, as when runs "
        "are cleaned apart by ICA or interpolation, or a band is narrow for their length."
    )


def spanned_subspace(blocks: list[np.ndarray], mixed: bool = False) -> Subspace:
    """`shared_subspace`, where the samples are enough to tell. It is quick if nothing is lost."""
    channels, times = blocks[0].shape[-2:]
    whole = Subspace(np.eye(channels), np.empty((0, channels)))
    if sum(x.size // channels - x.size // (channels * x.shape[-1]) for x in blocks) < 2 * channels:
        return whole
    some = blocks[0].reshape(-1, channels, times)[: 1 + 4 * channels // times]
    if some.size > 2 * channels**2:
        covariance, bound = averaged(*_with_bounds(some, pooled=True))
        if clears(covariance, bound + EMPTY * covariance.real * np.eye(channels)):
            return whole
    return shared_subspace(blocks, mixed)


def shared_subspace(blocks: list[np.ndarray], mixed: bool = False) -> Subspace:
    """The subspace of finite epochs, given as arrays `(..., channels, times)`.

    `mixed` says that the channels are known to be in different units.
    """
    parts = [_with_bounds(block, pooled=True) for block in blocks]
    covariances, bounds = map(np.concatenate, zip(*parts, strict=True))
    return _subspace(covariances, bounds, mixed)


@np.errstate(all="ignore")
def common_subspace(matrices: np.ndarray) -> np.ndarray | None:
    """A basis `(rank, n)` for singular covariances, if what it drops of each is only rounding."""
    n, covariances = matrices.shape[-1], in_double(matrices)
    variances = diagonal(covariances).real
    if not (np.isfinite(covariances).all() and variances.min() >= 0 and variances.any()):
        return None
    floor = max(EMPTY, 4 * n * precision(matrices))
    components = _subspace(covariances, floor * variances[..., None] * np.eye(n), False).components
    scales = np.sqrt(variances.mean(axis=0) + ~variances.any(axis=0))
    scaled = covariances / scales / scales[:, None]
    lost = np.linalg.eigh(scaled.mean(axis=0))[1][:, : n - len(components)]
    leaks = np.linalg.norm(scaled @ lost, axis=(1, 2)) / np.linalg.norm(scaled, axis=(1, 2))
    return components if len(components) < n and leaks.max() < n * floor else None


def _subspace(covariances: np.ndarray, bounds: np.ndarray, mixed: bool) -> Subspace:
    pooled, bound = averaged(finite(covariances, "The covariance"), bounds)
    flat, deviations, values, vectors = excess(pooled, bound)
    if flat.all():
        raise ValueError("Every channel of X is constant.")
    inside = values > EMPTY
    if inside.all() and not flat.any():
        return Subspace(np.eye(len(flat)), np.empty((0, len(flat))))
    inside &= np.linalg.norm(vectors[flat], axis=0) < 0.5
    vectors[np.ix_(flat, inside)] = 0
    deviations[flat] = deviations[~flat].mean()
    outside = vectors[:, ~inside].conj().T / deviations
    leaks = diagonal(outside @ covariances @ outside.conj().T).real
    outside /= np.sqrt(np.maximum(100 * np.median(leaks, axis=0) / _STRAY, 1))[:, None]
    if mixed or deviations.max() > _ONE_UNIT * deviations.min():
        # Orthonormal in raw units, a filter would trade a faint channel for a loud one's rounding.
        return Subspace(_by_channel(vectors[:, inside]) / deviations, outside)
    return Subspace(_by_channel(deviations[:, None] * vectors[:, inside]), outside)


def _by_channel(columns: np.ndarray) -> np.ndarray:
    """Orthonormal rows that depend only on the span of `columns`, so that two fits agree.

    They come from Gram-Schmidt on the channels in turn. Passing over those that add under 0.4 / n
    cannot end short, since a direction that is left has a squared length of 1 among the n.
    """
    span = np.linalg.qr(columns).Q
    rows, rank = np.zeros((span.shape[1],) * 2, span.dtype), 0
    for channel in span:
        for _ in range(2):  # once is not enough where most of it cancels
            channel = channel - (rows[:rank].conj() @ channel) @ rows[:rank]
        if (length := np.linalg.norm(channel)) ** 2 > 0.4 / len(span):
            rows[rank], rank = channel / length, rank + 1
    return rows @ span.conj().T


def leave(outside: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """Which epochs leave a subspace by more than rounding explains, given its `outside`."""
    covariances, bounds = _with_bounds(epochs, pooled=True)
    leaks = diagonal(outside @ (covariances - bounds) @ outside.conj().T).real
    return (leaks > _STRAY).any(axis=-1)


def filtered(filters: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """`filters @ epochs`, less the first sample and the directions that hold only rounding.

    Afterwards it would be too late to find those, since the products use all digits of float64.
    """
    kept = _signal_part(epochs)
    return (filters if kept is None else filters @ kept) @ _from_first_sample(epochs)


def without_rounding(epochs: np.ndarray) -> np.ndarray:
    """The epochs as they are, or in float64 without the directions that hold only rounding."""
    kept = _signal_part(epochs)
    return epochs if kept is None else kept @ _from_first_sample(epochs) + epochs[..., :1]


def _from_first_sample(epochs: np.ndarray) -> np.ndarray:
    return epochs - in_double(epochs[..., :1])


@np.errstate(all="ignore")
def _signal_part(epochs: np.ndarray) -> np.ndarray | None:
    """A projector for each epoch, or None if none has lost a direction."""
    covariances, bounds = _with_bounds(epochs, pooled=False)
    if not bounds.any() or (lost := lost_part(covariances, bounds)) is None:
        return None
    eye = np.eye(epochs.shape[-2])
    kept = (eye - lost).reshape(*epochs.shape[:-1], -1)
    # What all epochs have lost goes by one projector too, so that they still share it exactly.
    shared = lost_part(*averaged(covariances, bounds))
    return kept if shared is None else (eye - shared) @ kept


def _with_bounds(epochs: np.ndarray, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each epoch's covariance, and the bound on its rounding, to be judged alone or `pooled`."""
    channels, times = epochs.shape[-2:]
    stack = epochs.reshape(-1, channels, times)
    count = times * (len(stack) if pooled else 1)

    @np.errstate(all="ignore")
    def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
        _, covariance, bound = moments(stack[part], precision(stack), count)
        return covariance, np.zeros(covariance.shape) if bound is None else bound

    tiles = map_tiles(work, spans(len(stack), TILE // (channels * max(times, channels))))
    covariances, bounds = map(np.concatenate, zip(*tiles, strict=True))
    return covariances, bounds
