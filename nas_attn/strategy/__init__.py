"""What to train next: baselines, the sampler's trials, then confirmation."""
