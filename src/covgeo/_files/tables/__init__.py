"""Tables of numbers: CSV and other text, stored or live, and xlsx, Parquet and .npy files."""

from covgeo._files.tables.blocks import Block
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.table import Table

__all__ = ["Block", "Reading", "Table"]
