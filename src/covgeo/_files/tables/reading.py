"""How a table is read: what the user says about it, and what a fit settles for later tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from covgeo._files.tables.cells import Spelling, readings


@dataclass(frozen=True)
class Reading:
    """The first five fields are options. Whatever is None is worked out from the table."""

    encoding: str | None = None
    decimal: str | None = None
    header: int | None = None  # its line, counted from 1, or 0 for none
    sheet: str | None = None
    missing: Sequence[str] = ()  # codes for a missing value, such as -200
    separator: str | None = None
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  # by column
    times: Sequence[str] = ()  # the columns that tell the time
    day_first: bool | None = None
    tick: float | None = None  # the seconds in one unit of a time that is a plain number
    scan: float = 0.5  # the seconds over which a historian stamps the tags of one row
    good: str | None = None  # its code for a reading of good quality

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark is . or , and cannot be {self.decimal!r}.")

    @property
    def codes(self) -> list[float]:
        """The missing codes that are numbers."""
        found = filter(None, map(readings, self.missing))
        return [value.get(self.decimal or ".", min(value.values())) for value in found]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"missing": list(self.missing), "times": list(self.times)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Reading":
        try:
            spellings = {name: Spelling(**each) for name, each in saved["spellings"].items()}
            return cls(**{**saved, "spellings": spellings})
        except (AttributeError, KeyError, TypeError):
            raise ValueError("The model's record of how to read a table is damaged.") from None
