"""From tables to verdicts on their rows: `screening` in no order, and `monitoring` in time."""
