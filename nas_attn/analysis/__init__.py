"""Fronts, effects and verdicts: tables in, tables out."""
