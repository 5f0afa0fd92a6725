"""Which channels record the brain, and which of them are of one kind."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from covgeo._arrays.coercion import Array, namespace, to_numpy

_BRAIN = ("meg", "eeg", "csd", "seeg", "ecog", "dbs", "fnirs")

# EDF, BDF, GDF, XDF and CSV files call every channel EEG, so the names have to tell.
_PREFIX = re.compile(r"(eeg|raw)[\W_]*(?=[a-z\d])", re.IGNORECASE)
_TRIGGER = re.compile(
    r"stim|sti[\W_]?\d|trig|trg|uppt|mark|event|status|label|class|target|condition|cue|task",
    re.IGNORECASE,
)
_ABOUT_TRIGGER = re.compile(r"index|type$|time|date|duration", re.IGNORECASE)  # as "MarkerIndex"
_OTHER_SENSOR = re.compile(
    r"(.*[\W_]|[hvlr])?(eog|e[ckm]g|aux|gyr|acc|counter|batt|quality)"
    r"|(erg|gsr|eda|resp|plet|ppg|pulse|s[ap]o2|temp|photo|photic|diode|light|audio|misc|bip|ana|other"
    r"|interpolated|time|sample|index|packet|valid|sync|cq|rawcq|raw_cq|[lr]oc\b|digital|force"
    r"|not used|(dc|[ad]in)\W?\d)",
    re.IGNORECASE,
)
_EXTERNAL = re.compile(r"ex(g|t|\W?\d)", re.IGNORECASE)  # BioSemi's extras, but OpenBCI's EEG
_ELECTRODE = re.compile(  # of the 10-5 system, perhaps with its reference, as in "Fp1-A2"
    r"([am][12]|(fp|af[fp]?|f[fct]{0,2}|c[cb]?|[ct]{1,2}p{1,2}|t|p{1,2}o{1,2}|p|oi?|[in])"
    r"(z|([1-9]|10)h?))(?![a-z\d])",
    re.IGNORECASE,
)
_MEG = re.compile(r"MEG|M[LRZ][CFOPT]\d\d")
_NUMBERED = re.compile(r"\D*\d+\W*$")
_SITED = re.compile(r".*\d|[a-z]{1,3}z", re.IGNORECASE)  # unlike "attention" and "Not Used"
_DECORATION = re.compile(r"^(eeg|raw)[\W_]+|[ _-]ref$|[\W_]+[uμ]v\W*$|[. ]+$")  # "EEG C3-REF"

_UNIT_GAP = 1e6  # between variances. Volts and teslas are 1e12 or more apart
_MAGNETIC = 1e-18  # only variances in T² and (T/m)² are under this
_MAGNETIC_GAP = 100  # between magnetometers and gradiometers
_FLAT = 1e-30  # of the greatest variance: what rounding leaves of a constant


def good_channels(info: Any) -> list[str]:
    """By MNE's types: the brain's or, failing any, muscle's, or else "misc", MNE's default."""
    for kinds in _BRAIN, ["emg"], ["misc"]:
        wanted = dict.fromkeys(kinds, True) | {"ref_meg": False, "exclude": ()}
        if len(picks := sys.modules["mne"].pick_types(info, **wanted)):
            break
    names = (info.ch_names[pick] for pick in picks)
    return [name for name in names if name not in info["bads"]]


def brain_channels(info: Any) -> list[str]:
    """The `good_channels` of a recording, less those whose type says EEG and whose name does not.

    A light sensor or a trigger would give the class away, so a doubtful channel is left out.
    """
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    untyped = [name for name in info.ch_names if types[name] == "eeg"]
    others = set(untyped) - set(electrodes(untyped))
    return [name for name in good_channels(info) if name not in others]


def electrodes(names: list[str]) -> list[str]:
    """The names that can be those of EEG electrodes.

    Known names of other sensors go first, and plain words if any two names are more than that.
    Then, if most of the rest follow one scheme, as C3 and Cz do, or E1 and E2, a name outside it
    goes too.
    """
    bare = {name: _bare(name) for name in names}
    names = [n for n in names if not (_TRIGGER.match(bare[n]) or _OTHER_SENSOR.match(bare[n]))]
    if len(sited := [name for name in names if _SITED.match(bare[name])]) > 1:
        names = sited
    names = [name for name in names if not _EXTERNAL.match(bare[name])] or names
    placed = {n for n in names if bare[n] != n or _ELECTRODE.match(n) or _MEG.match(n)}
    sites = {bare[name] for name in placed}  # "Alpha_TP9" and "CQ.AF3" only describe an electrode
    names = [name for name in names if name in placed or sites.isdisjoint(re.split(r"[\W_]", name))]
    midline = any(name.lower().endswith("z") for name in placed)  # no other scheme has that
    for scheme in placed, placed | set(filter(_NUMBERED.match, names)):
        if 2 * len(scheme) + midline > len(names):
            return [name for name in names if name in scheme]
    return names


def is_trigger(name: str) -> bool:
    bare = _bare(name)
    return bool(_TRIGGER.match(bare)) and not _ABOUT_TRIGGER.search(bare.replace("_type", ""))


def is_montage(names: Sequence[str]) -> bool:
    """Whether most are sites on the scalp, and so the others' names can be judged as for EEG."""
    return 2 * sum(bool(_ELECTRODE.match(_bare(name))) for name in names) > len(names)


def _bare(name: str) -> str:
    return name[found.end() :] if (found := _PREFIX.match(name)) else name


def matching_channels(wanted: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """The place of each wanted name that has exactly one, which no other wanted name could take."""
    found: dict[str, int] = {}
    for spelling in _plain, str:
        theirs, ours = list(map(spelling, present)), list(map(spelling, wanted))
        counts, asked = Counter(theirs), Counter(ours)
        place = {name: k for k, name in enumerate(theirs) if counts[name] == asked[name] == 1}
        found |= {name: place[key] for name, key in zip(wanted, ours, strict=True) if key in place}
    return found


def _plain(name: str) -> str:
    return _DECORATION.sub("", str(name).casefold())


def kinds_by_size(variances: Array) -> np.ndarray:
    """A number for each channel's kind, guessed from wide gaps between `variances` `(N, n)`."""
    xp = namespace(variances)
    typical = xp.sort(variances, axis=0)[len(variances) // 2]
    levels = xp.sort(typical[typical > _FLAT * typical.max()])
    gaps = xp.where(levels[1:] < _MAGNETIC, _MAGNETIC_GAP, _UNIT_GAP)
    if not len(steps := levels[1:][levels[1:] / gaps > levels[:-1]]):
        return np.zeros(len(typical), int)  # with no copy from a device
    return np.searchsorted(to_numpy(steps), to_numpy(typical), side="right")
