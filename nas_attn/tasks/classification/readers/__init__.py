"""Reading images with one class each: one reader for each kind of source."""
