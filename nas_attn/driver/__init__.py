"""What `search`, `train` and `plan` do, from settings to a study folder."""
