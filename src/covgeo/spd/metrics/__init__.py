"""One file a metric. `_table.py` lists them."""
