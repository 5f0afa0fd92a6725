"""Folds for trials that follow one another in time, and may share samples."""

import math

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

Split = tuple[np.ndarray, np.ndarray]

_STEPS, _CHANNELS = 8, 4  # the extent of the snippets by which shared samples are looked for
_ALIKE = 1e-3  # between snippets of length 1. It allows for rounding after a change of baseline
_CORRELATED = 0.6  # as the same samples still are after filters with different edges
_MATCHES = 4  # for each snippet, since rounding can leave it under several keys


def contiguous_folds(
    labels: np.ndarray,
    count: int,
    starts: np.ndarray | None = None,
    length: int = 1,
    groups: np.ndarray | None = None,
) -> list[Split]:
    """The training and test trials of up to `count` folds, each of which tests a block in time.

    Trials have `length` samples from their `starts`, and by default follow one another. A group is
    never divided. Where the classes were recorded one after another, each is divided on its own.
    """
    starts = np.arange(len(labels)) * length if starts is None else starts
    order = np.argsort(starts, kind="stable")
    codes = np.unique(labels, return_inverse=True)[1][order]
    members = np.arange(len(order)) if groups is None else np.asarray(groups)[order]
    _, first, unit = np.unique(members, return_index=True, return_inverse=True)
    place = first[unit]  # a group is where its first trial is
    fold = _blocks(place, count)
    shares = np.zeros((count, codes.max() + 1))
    np.add.at(shares, (fold, codes), 1 / np.bincount(codes)[codes])
    if shares.max() > min(2 / count, 0.75) + 1e-9:  # a block has twice its share of some class
        for code in np.unique(codes[place]):
            fold[codes[place] == code] = _blocks(place[codes[place] == code], count)
    splits = [(np.sort(order[fold != k]), np.sort(order[fold == k])) for k in np.unique(fold)]
    return [(purged(train, test, starts, length), test) for train, test in splits]


def _blocks(places: np.ndarray, count: int) -> np.ndarray:
    """A block for each place, in order, with as many distinct places in each as can be."""
    distinct, rank = np.unique(places, return_inverse=True)
    return rank * count // len(distinct)


def purged(train: np.ndarray, test: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """The training trials that share no sample with a test trial."""
    tested, own = np.sort(starts[test]), starts[train]
    return train[tested.searchsorted(own - length, "right") == tested.searchsorted(own + length)]


def trial_starts(epochs: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Starts for epochs `(N, channels, times)`, such that they overlap where they share samples.

    Windows that were cut from one signal are put back together, whatever their order, and even if
    each has its own baseline and scale. Apart from that, they keep their order. `known` starts
    are taken on trust: they give the order, and which neighbours overlap.
    """
    if known is not None and (np.diff(known) < 0).any():
        order = np.argsort(known, kind="stable")
        return trial_starts(epochs[order], known[order])[np.argsort(order)]
    count, times = len(epochs), epochs.shape[-1]
    links = _candidates(epochs)
    gaps = [] if known is None else np.diff(known).tolist()
    shifts = {(a, a + 1): gap for a, gap in enumerate(gaps) if gap < times}
    # Checking a link takes a pass over its samples, so only those of a spanning tree are checked.
    for a, b in zip(*_graph(links, count, tree=True).nonzero(), strict=True):
        if (a, b) not in shifts and _continues(epochs[a], epochs[b], links[a, b]):
            shifts[a, b] = links[a, b]
    graph, starts, end = _graph(shifts, count), np.zeros(count, int), 0
    part = csgraph.connected_components(graph, directed=False)[1]
    _, firsts, sizes = np.unique(part, return_index=True, return_counts=True)
    for first, size in sorted(zip(firsts.tolist(), sizes.tolist(), strict=True)):
        members = [first]
        if size > 1:
            members, parents = csgraph.breadth_first_order(graph, first, directed=False)
            for b, a in zip(members[1:], parents[members[1:]], strict=True):
                starts[b] = starts[a] + (shifts[a, b] if (a, b) in shifts else -shifts[b, a])
        starts[members] += end - starts[members].min()
        end = starts[members].max() + times
    return starts


@np.errstate(all="ignore")
def borne_out(epochs: np.ndarray, starts: np.ndarray | None) -> np.ndarray | None:
    """The `starts` that a file gives, or None if they claim overlaps that its samples do not have.

    Files often number their epochs 0, 1, 2 instead. Yet where each epoch was filtered or resampled
    after the cut, only true starts can show that they overlap.
    """
    if starts is None or np.median(np.diff(np.sort(starts), prepend=-np.inf)) <= 1:
        return None
    order, times = np.argsort(starts, kind="stable"), epochs.shape[-1]
    shifts = np.diff(starts[order])
    claimed = np.flatnonzero(shifts < times - _STEPS)
    likeness = []
    for k in claimed[:: 1 + len(claimed) // 32]:
        pair = epochs[order[k], :, shifts[k] :], epochs[order[k + 1], :, : times - shifts[k]]
        one, other = (
            _unit(x.real - x.real.mean(axis=-1, keepdims=True, dtype=float)) for x in pair
        )
        likeness.append(np.median(np.vecdot(one, other)))
    return starts if np.median(likeness or [1]) > _CORRELATED else None


def _graph(shifts: dict[tuple[int, int], int], count: int, tree: bool = False) -> coo_array:
    pairs = np.array(list(shifts), np.int32).reshape(-1, 2)
    graph = coo_array((1.0 + np.abs(list(shifts.values())), tuple(pairs.T)), (count, count))
    return csgraph.minimum_spanning_tree(graph) if tree else graph.tocsr()


def _candidates(epochs: np.ndarray) -> dict[tuple[int, int], int]:
    """For pairs a < b that have a snippet in common, how much later than a the epoch b starts.

    Every shift is a multiple of a stride less a remainder. So it is enough to compare the snippets
    at the multiples with those at the remainders: 2√times for each epoch, and not all of them.
    """
    steps = min(_STEPS, epochs.shape[-1] - 1)
    places = np.arange(epochs.shape[-1] - steps)
    stride = math.isqrt(len(places))
    live = np.flatnonzero((epochs[..., 0] != epochs[..., steps]).any(axis=0))
    some = live[:: max(1, len(live) // _CHANNELS)][:_CHANNELS]
    if not len(some) or (steps - 1) * len(some) < _STEPS - 1:  # too little to tell one from another
        return {}

    def snippets(at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        samples = epochs[:, some[:, None], at[:, None, None] + np.arange(steps + 1)]
        shapes = _shapes(samples).reshape(len(epochs), len(at), -1)
        epoch, place = np.nonzero(shapes.any(axis=-1))
        return epoch, at[place], shapes[epoch, place]

    b, early, heads = snippets(places[:stride])
    a, late, probes = snippets(np.union1d(places[::stride], places[:stride]))
    # A tree cannot split equal points. One stands for the others, which find it as probes.
    keys = np.rint(heads / _ALIKE).astype(np.int16).view(f"V{2 * heads.shape[1]}")
    distinct = np.unique(keys, return_index=True)[1]
    b, early, tree = b[distinct], early[distinct], KDTree(heads[distinct])
    distances, found = tree.query(probes, _MATCHES, distance_upper_bound=_ALIKE)
    probe, head = np.nonzero(np.isfinite(distances))[0], found[np.isfinite(distances)]
    a, b, shift = a[probe], b[head], late[probe] - early[head]
    rows = np.where((a < b)[:, None], np.c_[a, b, shift], np.c_[b, a, -shift])[a != b]
    return {(a, b): shift for a, b, shift in np.unique(rows, axis=0).tolist()}


def _shapes(samples: np.ndarray) -> np.ndarray:
    """The steps along the last axis, in a form that forgets any offset, trend and gain."""
    steps = np.diff(samples.real.astype(float))
    return _unit(steps - steps.mean(axis=-1, keepdims=True))


@np.errstate(all="ignore")
def _unit(rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rows / np.linalg.norm(rows, axis=-1, keepdims=True), posinf=0, neginf=0)


def _continues(one: np.ndarray, other: np.ndarray, shift: int) -> bool:
    if shift < 0:
        one, other, shift = other, one, -shift
    ours, theirs = _shapes(one[:, shift:]), _shapes(other[:, : other.shape[1] - shift])
    return bool(np.median(np.linalg.norm(ours - theirs, axis=-1)) < 10 * _ALIKE)
