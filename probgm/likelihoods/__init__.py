"""Likelihoods of a table's cells given their signal, one family a file."""
