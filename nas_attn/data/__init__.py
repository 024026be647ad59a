"""Turning a source of labelled images into three splits in a shared, memory-mapped cache."""
