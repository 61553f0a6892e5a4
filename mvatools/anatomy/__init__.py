"""Populations: templates, label fusion, means and shapes."""
