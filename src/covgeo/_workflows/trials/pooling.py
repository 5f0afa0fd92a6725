"""From files of any kind to one set of trials: choosing events, cutting, filtering and pooling."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from covgeo import estimators
from covgeo._errors import spelling
from covgeo._files.recordings import (
    Interval,
    Recording,
    cut,
    holds_arrays,
    read_recording,
    usual_window,
)
from covgeo._files.trials import Trials
from covgeo.covariance._engine import classes_of, event_listing

_OTHER_UNIT = 300  # between amplitudes, of which millivolts and microvolts make a thousand
_log = logging.getLogger("covgeo")

File = tuple[Path, Recording | Trials]


@spelling(event="--event", channel="--channel", rate="--rate", stream="--stream")
def read_pooled(
    paths: Sequence[Path],
    array: str | None = None,
    labels: str | None = None,
    axes: str | None = None,
    event: Sequence[str] | None = None,
    band: Sequence[Interval] | None = None,
    window: Interval | None = None,
    channel: Sequence[str] | None = None,
    rate: float | None = None,
    stream: str | None = None,
    groups: str | None = None,
) -> Trials:
    """The trials of all files, in order. The settings are the commands' options of those names."""
    if window and not -np.inf < window[0] < window[1] < np.inf:
        raise ValueError("--window {:g} {:g} must be a start and a later end.".format(*window))
    for one, other in combinations(paths, 2):
        if one == other or (one.exists() and other.exists() and one.samefile(other)):
            raise ValueError(
                f"{other} is given twice, so its trials would be tested on themselves."
            )
    channels = list(
        dict.fromkeys(name.strip() for each in channel or [] for name in each.split(","))
    )
    by_file, groups = groups == "file", None if groups == "file" else groups
    read = partial(
        read_recording,
        names=(array, labels, axes),
        groups=groups,
        channels=channels,
        rate=rate,
        stream=stream,
    )
    files = [(path, read(path)) for path in paths]
    if event:
        files = _with_events(files, event)
    elif any(isinstance(file, Recording) for _, file in files):
        raise ValueError(f"Choose the classes with --event NAME for each. {_listed(files)}")
    elif not all(map(holds_arrays, paths)):
        _log.info("No --event given: each is a class. %s", _listed(files))
    bands = list(dict.fromkeys(band or []))
    raws = [file for _, file in files if isinstance(file, Recording)]
    window = window or (usual_window(raws) if raws else None)
    parts = [(path, _epoched(path, file, bands, window)) for path, file in files]
    return _pooled(
        [(path, part._replace(groups=None) if by_file else part) for path, part in parts]
    )


def _listed(files: Sequence[File]) -> str:
    return event_listing(name for _, file in files for name in file.events())


def _with_events(files: Sequence[File], wanted: Sequence[str]) -> list[File]:
    """Keep the trials of the wanted events, each of which becomes a class."""
    names = [file.events() for _, file in files]
    classes = classes_of([name for own in names for name in own], wanted)
    kept: list[File] = []
    for (path, file), own in zip(
        files, np.split(classes, np.cumsum([*map(len, names)])), strict=False
    ):
        if not (own != "").any():
            _log.info("%s has none of these events, and is left out.", path)
        elif isinstance(file, Recording):
            kept.append((path, file.of_classes(own)))
        else:
            kept.append((path, file._replace(labels=own).take(own != "")))
    return kept


def _epoched(
    path: Path, file: Recording | Trials, bands: Sequence[Interval], window: Interval | None
) -> Trials:
    if not bands and not window and isinstance(file, Trials):
        return file
    if isinstance(file, Trials) and not file.are_epochs:
        raise ValueError(f"--band and --window need epochs or a recording. {path} holds matrices.")
    if not (rate := file.rate):
        raise ValueError(
            f"--band and --window need the sampling rate. Add 'sfreq' to {path}, or give --rate."
        )
    for low, high in bands:
        if not 0 < low < high < rate / 2:
            raise ValueError(
                f"--band {low:g} {high:g} must rise from above 0 to below {rate / 2:g} Hz, "
                f"half the sampling rate of {path}."
            )
    if isinstance(file, Recording):
        assert window
        return cut(file, bands, window)
    kept = _samples_in(window, file, rate, path) if window else slice(None)
    if bands:
        count, channels, times = file.values.shape
        filtered = estimators.FilterBank(bands, rate).fit_transform(file.values)
        file = file._replace(bands=np.reshape(filtered, (count, -1, channels, times))[..., kept])
    start = (file.start or 0.0) + (kept.start or 0) / rate
    return file._replace(values=file.values[..., kept], start=start if window else file.start)


def _samples_in(window: Interval, epochs: Trials, rate: float, path: Path) -> slice:
    if epochs.start is None:
        _log.info("%s has no 'tmin', so --window counts from each epoch's first sample.", path)
    start, times = epochs.start or 0.0, epochs.values.shape[-1]
    first, last = (round((seconds - start) * rate) for seconds in window)
    if not 0 <= first < last <= times:  # the end may be named by the sample after it
        raise ValueError(
            f"--window must lie within the epochs of {path}, which run from {start:g} to "
            f"{start + (times - 1) / rate:g} s."
        )
    return slice(first, last + 1)


def _pooled(files: Sequence[tuple[Path, Trials]]) -> Trials:
    if len(files) == 1:
        return files[0][1]
    paths, parts = [path for path, _ in files], _on_shared_channels([part for _, part in files])
    for path, part in zip(paths, parts, strict=True):
        if _layout(part) != _layout(parts[0]):
            raise ValueError(
                f"The files cannot be pooled: {paths[0]} has {_layout(parts[0])}, "
                f"and {path} has {_layout(part)}."
            )
    if parts[0].are_epochs:
        _check_alike(paths, parts)
    joined: dict[str, Any] = {
        field: np.concatenate([getattr(part, field) for part in parts])
        for field in ("values", "labels", "groups", "bands")
        if getattr(parts[0], field) is not None
    }
    # The rank of matrices is judged by their dtype, so the coarsest file must set it.
    coarsest = min((part.values.dtype for part in parts), key=lambda dtype: dtype.itemsize)
    if not parts[0].are_epochs and coarsest.kind == joined["values"].dtype.kind:
        joined["values"] = joined["values"].astype(coarsest, copy=False)
    origins = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
    return parts[0]._replace(name="trials", files=origins, onsets=_end_to_end(parts), **joined)


@np.errstate(all="ignore")
def _check_alike(paths: Sequence[Path], parts: Sequence[Trials]) -> None:
    """Epochs must start at one time after their events, and be in one unit."""
    timed = sorted(
        (x.start, path) for path, x in zip(paths, parts, strict=True) if x.start is not None
    )
    if timed and timed[-1][0] - timed[0][0] > 0.5 / (parts[0].rate or 1e6):
        (early, one), (late, other) = timed[0], timed[-1]
        raise ValueError(
            f"The files cannot be pooled: the epochs of {one} start at {early:g} s (tmin), and "
            f"those of {other} at {late:g} s. Choose a part that they share with --window."
        )
    sizes = np.array([np.median(part.values[:8].std(axis=-1)) for part in parts])
    if _OTHER_UNIT < (ratio := sizes.max() / sizes.min()) < np.inf:
        raise ValueError(
            f"The files cannot be pooled: the amplitudes of {paths[int(sizes.argmax())]} are "
            f"{ratio:.2g} times those of {paths[int(sizes.argmin())]}. Save them in one unit."
        )


def _end_to_end(parts: Sequence[Trials]) -> np.ndarray:
    """Onsets as if the files were one recording. Epochs without any follow one another."""
    onsets, end, times = [], 0, parts[0].values.shape[-1]
    for part in parts:
        own = times * np.arange(len(part.values)) if part.onsets is None else part.onsets
        onsets.append(end + own - own.min())
        end = onsets[-1].max() + times
    return np.concatenate(onsets)


def _layout(trials: Trials) -> str:
    """What must agree between pooled files, in words."""
    rows, columns = trials.values.shape[1:]
    words = [f"{rows}×{columns} {'epochs' if trials.are_epochs else 'matrices'}"]
    words += [f"at {trials.rate:g} Hz"] if trials.are_epochs and trials.rate else []
    for name, column in ("labels", trials.labels), ("groups", trials.groups):
        if column is not None:
            words.append(f"with {'words' if column.dtype.kind == 'U' else 'numbers'} as {name}")
    return " ".join(words)


def _on_shared_channels(parts: list[Trials]) -> list[Trials]:
    """Match channels by name, since files differ in their order and in which are marked bad."""
    names = [part.channels or [] for part in parts]
    if not all(names) or all(each == names[0] for each in names):
        return parts
    shared = [name for name in names[0] if all(name in each for each in names)]
    if not shared:
        raise ValueError("The files cannot be pooled: no channel has one name in all of them.")
    if missing := sorted(set().union(*names) - set(shared)):
        _log.info("Left out, since some file lacks them or marks them bad: %s.", ", ".join(missing))
    return [part.pick(shared) for part in parts]
