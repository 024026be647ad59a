"""One training loop. A task supplies the loss and the metric; nothing here knows of placements."""
