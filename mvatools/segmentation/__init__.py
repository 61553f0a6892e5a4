"""Tissue classes and two-phase contours."""
