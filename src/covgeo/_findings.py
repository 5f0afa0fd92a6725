"""What a job noticed and what it did about it, as data.

The terminal, `--json`, `--check` and Python's warnings all read the same list of these.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One thing that the user should know. `message` says what was seen, and what was done."""

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()  # the first few, counted from 1
    count: int = 0  # of all the rows concerned
