"""Priors, noise models and penalties, one family a file."""
