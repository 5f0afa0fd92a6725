"""What `covgeo decode` does, on recordings and on live streams."""
