"""Noise estimation and denoising."""
