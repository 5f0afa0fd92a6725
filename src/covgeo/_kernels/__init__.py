"""Loops over plain buffers. Numba compiles them ahead of time, and `loading` runs them."""
