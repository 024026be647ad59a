"""Where runs train: in this process, or through Ray Tune. Only this package imports Ray."""
