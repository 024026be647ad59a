"""The Optuna samplers that propose the points of a space."""
