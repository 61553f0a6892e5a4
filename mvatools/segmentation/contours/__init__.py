"""Deformable models: regions, curves and surfaces that settle on an object's outline."""
