"""Inference that knows no particular model."""
