"""The events on a trigger channel, which holds the level of a parallel port at each sample."""

import numpy as np

_SETTLING = 5e-4  # seconds, or one sample, within which the lines of a port all switch
_RESTLESS = 0.6  # a channel that changes at more of its samples is analogue, and has no codes
_MOSTLY = 2 / 3  # of the time


def as_codes(samples: np.ndarray) -> np.ndarray:
    """Whole numbers. A channel that passed for EEG was scaled from microvolts to volts."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    return np.rint(samples * (1e6 if abs(samples).max() < 0.5 else 1)).astype(np.int64)


def trigger_events(
    levels: np.ndarray, rate: float, joins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The names and the samples of the events: each step to a level other than the resting one.

    `joins` are the samples at which the recording starts or goes on after a break. A step from
    a rest of 128 to 129 could mean either 129 or 1, so it is named "129/1" and answers to both.
    """
    onsets, codes = _settled(levels, max(1, int(_SETTLING * rate)))
    if len(onsets) > _RESTLESS * len(levels) and len(np.unique(codes)) > 2:
        return np.zeros(0, str), np.zeros(0, int)
    lengths = np.diff(onsets, append=len(levels))
    codes, held = _from_rest(codes, lengths)
    around = np.pad(codes, (3, 1))
    before = around[2:-2], around[1:-3], around[:-4]
    ends = around[4:] == 0
    # In 0, 1, 129, 1, 0 a button was pressed during a pulse, which did not begin twice.
    resumed = ends & (before[2] == 0) & (before[1] == codes) & (before[0] & codes == codes)
    # A level that is there from the start was set earlier, unless it is a pulse like the others.
    first = np.isin(onsets, joins)
    longest = lengths[(codes != 0) & ~first].max(initial=0)
    stale = first & ~(ends & (lengths <= longest))
    events = (codes != 0) & ~resumed & ~stale
    names = [f"{code | held}/{code}" if held else str(code) for code in codes[events].tolist()]
    return np.array(names, str), onsets[events]


def _settled(levels: np.ndarray, brief: int) -> tuple[np.ndarray, np.ndarray]:
    """The start and level of each run, but for those that a port passes through as it switches.

    On its way from 0 to 3 it can show 1 or 2 for a sample, but not 4.
    """
    onsets = np.flatnonzero(np.diff(levels, prepend=levels[0] - 1))
    codes = levels[onsets]
    lasting = np.flatnonzero(np.diff(onsets, append=len(levels)) > brief)
    if not len(lasting):
        return onsets, codes
    following = np.searchsorted(lasting, np.arange(len(codes)))
    old, new = (codes[lasting.take(following + side, mode="clip")] for side in (-1, 0))
    passing = (old != new) & ((codes ^ old) & ~(old ^ new) == 0)
    passing[lasting] = False
    return onsets[~passing], codes[~passing]


def _from_rest(codes: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, int]:
    """The codes with the resting level as 0, and the bits of the low byte that it took away.

    A port shows 0 until it is first written to, whatever its resting level then is.
    """
    inner = slice(int(codes[0] == 0), len(codes) - int(codes[-1] == 0))
    if len(codes[inner]) < 2 or not codes[inner].all():
        return codes, 0
    # The inputs of the high byte stay high where nothing is plugged in.
    stuck = np.bitwise_and.reduce(codes[inner]) & ~0xFF
    if not (codes := codes & ~stuck)[inner].all():
        return codes, 0
    levels, which = np.unique(codes[inner], return_inverse=True)
    times = np.bincount(which, lengths[inner])
    resting = codes == (rest := int(levels[times.argmax()]))
    between_all = len(levels) > 2 and (resting[inner][1:] | resting[inner][:-1]).all()
    signs = between_all, times.max() > _MOSTLY * times.sum()
    if not (all(signs) or (resting[0] and any(signs))):
        return codes, 0  # each code is held until the next
    if (codes[inner] & rest == rest).all():
        return codes & ~rest, rest
    return np.where(resting, 0, codes), 0
