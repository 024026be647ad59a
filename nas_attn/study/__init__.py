"""A study: its settings, its ledger, and the training of one run."""
