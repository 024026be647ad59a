"""Figures for a paper, drawn from the same tables as the report."""
