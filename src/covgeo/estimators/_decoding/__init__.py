"""From EEG, recorded or live, to decisions."""
