"""Stores and inspections as terminal text, an HTML page, figures and CSV tables."""
