"""One file a metric. `_registry.py` lists them."""
