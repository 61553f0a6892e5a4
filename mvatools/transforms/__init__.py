"""Maps from fixed points to moving points, and resampling through them."""
