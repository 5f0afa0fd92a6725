"""Plays a session to `covgeo decode stream` twice over LSL, and prints what came back as JSON.

It runs only in a network namespace that has nothing but loopback, as `unshare -rn` makes.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
from sessions import CHANNELS, RATE, labels, session

_WAIT = 60


def play(pylsl, markers, samples, channels, raw, kept):
    """At once, but stamped as if in real time. Gives the outlet, and the times of the events."""
    info = pylsl.StreamInfo("the lab's EEG", "EEG", len(channels), RATE, "float32", "amplifier")
    info.set_channel_labels(channels)
    outlet = pylsl.StreamOutlet(info)
    assert outlet.wait_for_consumers(_WAIT)
    start = pylsl.local_clock()
    stamps = start + np.arange(len(samples)) / RATE
    stamps += np.random.default_rng(0).uniform(-0.002, 0.002, len(stamps))
    for onset, name in zip(raw.annotations.onset, labels(raw), strict=True):
        markers.push_sample(["noise"], start + onset - 0.5)
        markers.push_sample([str(name)], start + onset)
    for sample, stamp in zip(samples[kept], stamps[kept], strict=True):
        outlet.push_sample(sample.tolist(), stamp)
    return outlet, (start + raw.annotations.onset).tolist()


def refuse_twins(pylsl):
    from covgeo._files.lsl import Inlet

    twins = [pylsl.StreamOutlet(pylsl.StreamInfo("twin", source_id=name)) for name in "ab"]
    inlet, end = Inlet("twin"), time.monotonic() + 2
    while time.monotonic() < end:
        assert not inlet.connect()
        time.sleep(0.05)
    del twins


def main(model):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network has more than loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    import pylsl

    refuse_twins(pylsl)
    options = [
        "--markers",
        "cues",
        "--event",
        "left",
        "--event",
        "right",
        "--outlet",
        "decisions",
        "--json",
    ]
    command = [sys.executable, "-m", "covgeo", "decode", "stream", model, "--lsl", "the lab's EEG"]
    raw, seen = session(seed=1, trials=8), {"onsets": [], "sent": []}
    samples, seconds = raw.get_data().T, raw.times
    plays = [
        (samples, CHANNELS, seconds >= 0),
        (1e6 * samples[:, ::-1], CHANNELS[::-1], (seconds < 6.6) | (seconds > 7.6)),
    ]
    with tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(command + options, stdout=subprocess.PIPE, stderr=messages)
        try:
            markers = pylsl.StreamOutlet(pylsl.StreamInfo("cues", "Markers", 1, 0, "string", "c"))
            (found,) = pylsl.resolve_byprop("name", "decisions", timeout=_WAIT)
            (decisions := pylsl.StreamInlet(found)).open_stream(_WAIT)
            assert markers.wait_for_consumers(_WAIT)
            for values, channels, kept in plays:
                outlet, onsets = play(pylsl, markers, values, channels, raw, kept)
                seen["onsets"] += onsets
                seen["sent"] += [decisions.pull_sample(_WAIT / 6)[0] for _ in onsets]
                del outlet
        finally:
            process.terminate()
            lines = process.communicate()[0].splitlines()
            messages.seek(0)
            print(text := messages.read(), file=sys.stderr)
    seen |= {"status": process.returncode, "messages": text, "lines": list(map(json.loads, lines))}
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
