"""Figures. Each function takes `ax=None`, draws on it or on a new figure, and returns the axes."""
