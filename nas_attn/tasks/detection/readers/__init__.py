"""Reading images with boxes: one reader for each format of labels."""
