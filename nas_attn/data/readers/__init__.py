"""One reader for each kind of source. Each has `find(settings) -> Source`."""
