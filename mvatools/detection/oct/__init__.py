"""Retinal layers in OCT."""
