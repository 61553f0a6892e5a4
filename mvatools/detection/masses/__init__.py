"""Masses in mammograms."""
