"""Models of growth in tissue."""
