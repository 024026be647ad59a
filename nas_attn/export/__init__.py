"""Exporting trained networks."""
