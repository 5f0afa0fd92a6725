"""Batched primitives: the only place that picks between a kernel, LAPACK and torch."""
