"""Trainable detectors: retinal layers and breast masses."""
