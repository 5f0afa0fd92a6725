"""EDF and BDF files. MNE reads the samples, but takes no notice of pauses between the records.

The layout is that of https://www.edfplus.info/specs/edfplus.html.
"""

import logging
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from covgeo.covariance._engine import timeline, trigger_channels

PAUSE = "EDGE pause"
_NOTES = re.compile(rb"([+-][\d.]+)(?:\x15([\d.]*))?\x14([^\0]*)")  # onset, duration, texts
_log = logging.getLogger("covgeo")


def read_edf(path: Path) -> Any:
    import mne

    # Latin-1 takes any bytes, and the notes are read again below. Nor may MNE treat a trigger as
    # one: it would cut a code that was stored as 1.99997 down to 1. BioSemi's are stored exactly.
    stim = "Status" if path.suffix.lower() == ".bdf" else False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Omitted .* annotation")
        raw = mne.io.read_raw(path, encoding="latin1", stim_channel=stim)
        triggers = {
            name: mne.io.read_raw(path, encoding="latin1", stim_channel=stim, include=[name])
            for name in trigger_channels(raw.info)
        }
    rate = raw.info["sfreq"]
    if records := _annotation_records(path):
        raw.set_annotations(_annotations(records, raw.n_times // len(records), rate, path))
    for name, alone in triggers.items():
        # Among the others, a slower channel would be resampled and ring, and millivolts scaled.
        milli, own_rate = raw._orig_units.get(name) == "mV", alone.info["sfreq"]
        if (milli or own_rate < rate) and "stim" not in alone:
            levels = alone.get_data() * (1000 if milli else 1)
            pulses = timeline(mne.io.RawArray(levels, alone.info))
            raw.annotations.append(pulses.onsets / own_rate, pulses.durations, pulses.names)
            raw.drop_channels([name])
    return raw


def _annotation_records(path: Path) -> list[bytes]:
    """What the annotation channels hold in each record, if there are any."""
    content = np.memmap(path, np.uint8, "r")
    count, width = int(bytes(content[252:256]).strip(b"\0")), 3 if content[0] == 255 else 2
    labels = content[256:][: 16 * count].view("S16")
    sizes = [width * int(size) for size in content[256 + 216 * count :][: 8 * count].view("S8")]
    noted = np.repeat([b"DF Annotations" in label for label in labels], sizes)
    body = content[256 * (count + 1) :]
    records = body[: len(body) - len(body) % len(noted)].reshape(-1, len(noted))
    return [row.tobytes() for row in records[:, noted]] if noted.any() else []


def _annotations(records: list[bytes], samples: int, rate: float, path: Path) -> Any:
    """The notes, moved from the clock's time to that of the stored samples, and a mark at pauses.

    The first note of each record has no text, and says when that record began.
    """
    import mne

    lists, length = [_NOTES.findall(record) for record in records], samples / rate
    stored = np.arange(len(records)) * length
    timed = [notes[0][0] for notes in lists if notes and notes[0][2][:1] in (b"", b"\x14")]
    with path.open("rb") as file:
        may_pause = file.read(197).endswith(b"+D")
    if may_pause and len(timed) < len(records):
        raise ValueError("it may have pauses (EDF+D), and some records do not say when they began")
    began = np.array(timed or [0], float)
    if len(began) < len(records):
        began = began[0] + stored
    if (np.diff(began) < length - 1.5 / rate).any():
        if may_pause:
            raise ValueError("its records overlap in time, so its events cannot be placed")
        began = began[0] + stored  # some writers of continuous files do not keep the time
    pauses = np.diff(began) - length
    (resumed,) = np.nonzero(pauses > max(0.5 / rate, 1e-3))
    if len(resumed):
        _log.info(
            f"{path} was paused for {pauses[resumed].sum():g} s, "
            f"first at {stored[resumed[0] + 1]:g} s."
        )

    notes = [
        (float(onset), float(duration or 0), _decoded(text))
        for each in lists
        for onset, duration, texts in each
        for text in filter(None, texts.split(b"\x14"))
    ]
    onsets, durations = np.reshape([note[:2] for note in notes], (-1, 2)).T
    texts = np.array([note[2] for note in notes], str)
    record = (began.searchsorted(onsets + 0.5 / rate, "right") - 1).clip(0)
    inside = (onsets - began[record] < length) & (onsets + durations >= began[0])
    starts = stored[record] + np.minimum(onsets - began[record], length)
    # An event in a pause has no samples, but a bad stretch that begins there may reach some.
    kept = inside | np.char.startswith(np.char.lower(texts), "bad")
    marks = mne.Annotations(stored[resumed + 1], 0, PAUSE)
    return mne.Annotations(starts[kept], durations[kept], texts[kept]) + marks


def _decoded(text: bytes) -> str:
    """The standard says UTF-8, and many recorders write Latin-1. MNE appends "@@" and a channel."""
    text = text.partition(b"@@")[0]
    with suppress(UnicodeDecodeError):
        return text.decode()
    return text.decode("latin1")
