"""Numba loops over plain buffers. Numba itself is imported only when a kernel is needed."""
