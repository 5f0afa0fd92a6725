"""What `covgeo inspect` does: fit to good parts, score or watch others, and export."""
