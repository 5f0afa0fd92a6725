"""Which trials each fold of `classify` trains on, and which it tests."""

import logging
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, StratifiedGroupKFold, StratifiedKFold

from covgeo._errors import warn
from covgeo._files.trials import Trials
from covgeo._workflows.trials.recipe import class_names
from covgeo.covariance._engine import contiguous_folds, purged, trial_starts

Split = tuple[np.ndarray, np.ndarray]

_log = logging.getLogger("covgeo")


class Plan(NamedTuple):
    """The options of `classify` that choose the folds."""

    folds: int
    leave_one_group_out: bool
    whole_groups: bool  # hold each group out together, in place of giving it models of its own
    shuffle: bool
    seed: int


class Folds(NamedTuple):
    labels: np.ndarray  # as written
    codes: np.ndarray  # the same, from 0
    splits: list[Split]
    protocol: str
    chance: float  # the accuracy of always answering the commonest class
    independent: float  # how many trials the samples would make without any overlap


def make_folds(trials: Trials, plan: Plan) -> Folds:
    if trials.labels is None:
        raise ValueError(
            "DATA has no array 'labels', with one class for each matrix. "
            "If it has another name, give that with --labels, as in --labels y_train or, for the "
            "first column of a table, --labels trialinfo:1."
        )
    names = class_names(trials.labels)
    codes = np.searchsorted(names, trials.labels)
    starts, length = _places(trials)
    splits, protocol, chance = _divided(trials, codes, starts, length, plan)
    apart = [(purged(train, test, starts, length), test) for train, test in splits]
    gaps = np.diff(np.sort(starts)).clip(max=length)
    if not plan.shuffle:
        splits = apart
        if sharing := (gaps < length).sum():
            _log.info(
                f"{sharing:,} trials share samples with the next. None trains that one's fold."
            )
    elif any(len(a[0]) < len(b[0]) for a, b in zip(apart, splits, strict=True)):
        warn("Trials share samples, so these shuffled folds flatter the scores. Omit --shuffle.")
    for train, _ in splits:
        if not len(train):
            raise ValueError(
                "Every trial shares samples with a test fold, so none is left to train on. "
                "Use shorter windows, or more --folds."
            )
        if len(np.unique(codes[train])) < 2:
            raise ValueError(
                f"A fold would train on class {names[codes[train[0]]]} alone. Each group needs "
                "two classes or, where groups are held out, the rest of the groups do."
            )
    files = trials.files
    if files is not None and len({*zip(files, codes, strict=True)}) == len({*files}):
        warn("Each file holds one class, so whatever tells the files apart will score well.")
    return Folds(trials.labels, codes, splits, protocol, chance, 1 + int(gaps.sum()) / length)


def _places(trials: Trials) -> tuple[np.ndarray, int]:
    """The trials' starts and length, on an axis where they overlap if they share samples."""
    if trials.are_epochs:
        return trial_starts(trials.values, trials.onsets), trials.values.shape[-1]
    # Of matrices, only a copy can be told, and it takes the place of its original.
    first: dict[int, int] = {}
    starts = [first.setdefault(hash(x.tobytes()), k) for k, x in enumerate(trials.values)]
    return np.array(starts), 1


def _divided(
    trials: Trials, codes: np.ndarray, starts: np.ndarray, length: int, plan: Plan
) -> tuple[list[Split], str, float]:
    """The splits, their description, and the accuracy of guessing."""
    held_out = plan.leave_one_group_out or plan.whole_groups
    by_file = held_out and trials.groups is None
    groups, kind = (trials.files, "files") if by_file else (trials.groups, "groups")
    groups = np.zeros(len(codes)) if groups is None else groups
    count, chance = len(np.unique(groups)), int(np.bincount(codes).max()) / len(codes)
    if held_out and count < 2:
        flag = "--groups" if plan.whole_groups else "--leave-one-group-out"
        raise ValueError(f"{flag} needs an array 'groups' with two or more, or several files.")
    if plan.leave_one_group_out or (held_out and count <= plan.folds):
        splits = list(LeaveOneGroupOut().split(codes, codes, groups))
        return splits, f"leaving out each of {count} {kind}", chance

    protocol = f"{plan.folds} {'shuffled' if plan.shuffle else 'contiguous'} folds"
    if held_out and plan.shuffle:
        folding = StratifiedGroupKFold(plan.folds, shuffle=True, random_state=plan.seed)
        return list(folding.split(codes, codes, groups)), f"{protocol} of whole {kind}", chance
    if held_out:
        splits = contiguous_folds(codes, plan.folds, starts, length, groups)
        return splits, f"{protocol} of whole {kind}", chance

    splits, commonest = [], 0  # each group has its own model, which can learn its commonest class
    for group in np.unique(groups):
        (members,) = np.nonzero(groups == group)
        commonest += (most := np.bincount(own := codes[members]).max())
        if most < plan.folds:
            where = f"group {group}" if count > 1 else "DATA"
            raise ValueError(
                f"No class in {where} has {plan.folds} matrices. Lower --folds."
                + " Or hold whole groups out, with --groups and their name." * (count > 1)
            )
        if plan.shuffle:
            parts = StratifiedKFold(plan.folds, shuffle=True, random_state=plan.seed).split(
                own, own
            )
        else:
            parts = contiguous_folds(own, plan.folds, starts[members], length)
        splits += [(members[train], members[test]) for train, test in parts]
    inside = f" inside each of {count} groups" * (count > 1)
    return splits, protocol + inside, int(commonest) / len(codes)
